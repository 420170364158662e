//! How much of the fetcher's buffer is in use, and what may still be fetched.
//!
//! Cursors that are behind may fill seven eighths of it, and the rest is reserved for caught-up ones.
//! Requests in flight reserve nothing, so each connection can exceed its limit by one response.

#[derive(Clone, Copy)]
pub(super) struct BufferUsage {
    limit: usize,
    batch_bytes: usize,
    decoder_bytes: usize,
}

impl BufferUsage {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            batch_bytes: 0,
            decoder_bytes: 0,
        }
    }

    pub fn add_batch_bytes(&mut self, bytes: usize) {
        self.batch_bytes += bytes;
    }

    pub fn remove_batch_bytes(&mut self, bytes: usize) {
        self.batch_bytes -= bytes;
    }

    pub fn set_decoder_bytes(&mut self, bytes: usize) {
        self.decoder_bytes = bytes;
    }

    pub fn get_used_bytes(self) -> usize {
        self.batch_bytes + self.decoder_bytes
    }

    pub fn get_backlog_limit(self) -> usize {
        self.limit - self.limit / 8
    }

    pub fn get_free_bytes(self) -> usize {
        self.limit.saturating_sub(self.get_used_bytes())
    }

    pub fn get_free_backlog_bytes(self) -> usize {
        self.get_backlog_limit()
            .saturating_sub(self.get_used_bytes())
    }

    /// Whether a cursor that is behind may fetch.
    pub fn can_admit(self) -> bool {
        self.get_free_backlog_bytes() > 0
    }

    /// Whether a caught-up cursor may fetch.
    pub fn can_poll(self) -> bool {
        self.get_free_bytes() > 0
    }

    /// How much to drop so that `demand_bytes` can be admitted, up to half of the backlog limit.
    pub fn get_eviction_bytes(self, demand_bytes: usize) -> usize {
        let limit = self.get_backlog_limit();
        self.get_used_bytes().saturating_sub(limit) + demand_bytes.min(limit / 2) + 1
    }
}
