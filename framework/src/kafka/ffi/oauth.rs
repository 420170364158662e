//! Hands OAUTHBEARER tokens to a client, from any thread.

use std::ffi::{CString, c_char};
use std::time::UNIX_EPOCH;

use rdkafka::bindings::*;

use super::handle::Handle;
use crate::kafka::tokens::Token;

/// librdkafka multiplies an expiry by 1,000.
const LATEST_EXPIRY_MS: u128 = (i64::MAX / 2_000) as u128;

impl Handle {
    /// Sets a checked token, or has the client report why there is none.
    ///
    /// A checked token is refused only once it has expired, which its successor or a failure then follows.
    pub fn set_token(&self, token: Result<&Token, &String>) {
        let c_text = |text: &String| CString::new(text.replace('\0', " ")).unwrap_or_default();
        let token = match token {
            Ok(token) => token,
            Err(problem) => {
                let problem = c_text(&format!("the token callback failed: {problem}"));
                // SAFETY: the handle and the text are live.
                unsafe { rd_kafka_oauthbearer_set_token_failure(self.ptr(), problem.as_ptr()) };
                return;
            }
        };
        let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default();
        let value = c_text(&token.value);
        let extensions = Vec::from_iter(token.extensions.iter().map(c_text));
        let mut pointers = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
        let mut problem = [0 as c_char; 256];
        // SAFETY: the handle and all texts are live, librdkafka copies them, and the lengths are right.
        unsafe {
            rd_kafka_oauthbearer_set_token(
                self.ptr(),
                value.as_ptr(),
                expires.as_millis().min(LATEST_EXPIRY_MS) as i64,
                // The principal is only for librdkafka's messages: the broker reads it from the token.
                c"".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                problem.as_mut_ptr(),
                problem.len(),
            );
        }
    }
}
