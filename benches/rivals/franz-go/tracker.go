package main

import (
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// tracker marks one partition's offsets for commit, up to its first batch that is not finished.
type tracker struct {
	client  *kgo.Client
	ordinal uint64
	drained sync.WaitGroup
	mu      sync.Mutex
	batches []*batch
}

// batch is one poll's records of one partition. Tracking these costs a record one atomic add.
type batch struct {
	tracker    *tracker
	last       *kgo.Record
	weight     int64
	unfinished atomic.Int64
}

func (t *tracker) add(records []*kgo.Record, weight int64) *batch {
	b := &batch{tracker: t, last: records[len(records)-1], weight: weight}
	b.unfinished.Store(int64(len(records)))
	t.drained.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.batches = append(t.batches, b)
	return b
}

// finishOne reports whether that was the batch's last record.
func (b *batch) finishOne() bool {
	if b.unfinished.Add(-1) > 0 {
		return false
	}
	t := b.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.batches) > 0 && t.batches[0].unfinished.Load() == 0 {
		t.client.MarkCommitRecords(t.batches[0].last)
		t.batches[0], t.batches = nil, t.batches[1:]
		t.drained.Done()
	}
	return true
}
