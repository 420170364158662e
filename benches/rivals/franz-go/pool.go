package main

import (
	"context"
	"fmt"
	"hash/maphash"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
)

const (
	// The most unfinished records, by the size of their values and of a kgo.Record.
	bufferBytes = 256 << 20
	recordBytes = 200
	// How many polls a lane can fall behind before it holds up the others.
	laneDepth = 128
)

type task struct {
	record *kgo.Record
	batch  *batch
}

type place struct {
	topic     string
	partition int32
}

// pool hands polled records to workers. The client never runs a rebalance callback during a
// dispatch, so trackers needs no lock.
type pool struct {
	handler  *handler
	buffer   *semaphore.Weighted
	trackers map[place]*tracker
	assigned uint64

	// With an order to keep, each worker has a lane, and gets its share of a poll in one send.
	laneOf func(task) uint64
	lanes  []chan []task
	shares [][]task
	filled []uint64
	// Otherwise all workers take from one channel.
	queue chan task
}

func newPool(s setup, h *handler) (*pool, error) {
	p := &pool{handler: h, buffer: semaphore.NewWeighted(bufferBytes), trackers: map[place]*tracker{}}
	switch s.Mode {
	case "Partition":
		p.laneOf = func(t task) uint64 { return t.batch.tracker.ordinal }
	case "Key":
		seed := maphash.MakeSeed()
		p.laneOf = func(t task) uint64 { return maphash.Bytes(seed, t.record.Key) }
	case "Shared", "Channel":
		p.queue = make(chan task, 4*s.Concurrency)
	default:
		return nil, fmt.Errorf("there is no mode %q", s.Mode)
	}
	for worker := range s.Concurrency {
		if p.queue != nil {
			go p.serveQueue(worker)
			continue
		}
		lane := make(chan []task, laneDepth)
		p.lanes, p.shares = append(p.lanes, lane), append(p.shares, nil)
		go p.serveLane(worker, lane)
	}
	return p, nil
}

func (p *pool) serveQueue(worker int) {
	var scratch payload
	for t := range p.queue {
		p.run(worker, &scratch, t)
	}
}

func (p *pool) serveLane(worker int, lane <-chan []task) {
	var scratch payload
	for share := range lane {
		for _, t := range share {
			p.run(worker, &scratch, t)
		}
	}
}

func (p *pool) run(worker int, scratch *payload, t task) {
	p.handler.handle(worker, scratch, t.record)
	if t.batch.finishOne() {
		p.buffer.Release(t.batch.weight)
	}
}

func (p *pool) dispatch(fetches kgo.Fetches) {
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if len(fetched.Records) == 0 {
			return
		}
		weight := int64(len(fetched.Records) * (len(fetched.Records[0].Value) + recordBytes))
		if !p.buffer.TryAcquire(weight) {
			// Only records that the workers have can make room.
			p.sendShares()
			must(p.buffer.Acquire(context.Background(), weight))
		}
		b := p.trackers[place{fetched.Topic, fetched.Partition}].add(fetched.Records, weight)
		for _, record := range fetched.Records {
			p.route(task{record, b})
		}
	})
	p.sendShares()
}

func (p *pool) route(t task) {
	if p.queue != nil {
		p.queue <- t
		return
	}
	lane := p.laneOf(t) % uint64(len(p.lanes))
	if p.shares[lane] == nil {
		p.shares[lane] = make([]task, 0, 2*pollPerWorker)
		p.filled = append(p.filled, lane)
	}
	p.shares[lane] = append(p.shares[lane], t)
}

func (p *pool) sendShares() {
	for _, lane := range p.filled {
		p.lanes[lane] <- p.shares[lane]
		p.shares[lane] = nil
	}
	p.filled = p.filled[:0]
}

func (p *pool) onAssigned(_ context.Context, client *kgo.Client, assigned map[string][]int32) {
	for topic, partitions := range assigned {
		for _, partition := range partitions {
			p.trackers[place{topic, partition}] = &tracker{client: client, ordinal: p.assigned}
			p.assigned++
		}
	}
}

func (p *pool) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	for topic, partitions := range lost {
		for _, partition := range partitions {
			if t := p.trackers[place{topic, partition}]; t != nil {
				t.drained.Wait()
				delete(p.trackers, place{topic, partition})
			}
		}
	}
}

func (p *pool) onRevoked(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
	p.onLost(ctx, client, revoked)
	if err := client.CommitMarkedOffsets(ctx); err != nil {
		log.Print("the commit on revoke failed: ", err)
	}
}
