// The franz-go rival: the client, and the worker pool that its user has to write.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A poll brings this many records for each worker, which then wakes once for all of them.
const pollPerWorker = 16

func main() {
	log.SetFlags(0)
	log.SetPrefix("franz-go: ")
	debug.SetGCPercent(400)

	j, err := parseJob(os.Args[len(os.Args)-1])
	must(err)
	h, err := newHandler(j)
	must(err)
	if j.Goal != nil {
		go func() {
			must(h.meter.waitFor(*j.Goal))
			must(h.meter.printOutcome())
			os.Exit(0)
		}()
	}
	must(consume(j, h))
	must(h.meter.printOutcome())
}

func consume(j job, h *handler) error {
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	p, err := newPool(j.Setup, h)
	if err != nil {
		return err
	}
	opts, err := options(j, p)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	// Closing revokes every partition, which drains and commits it.
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		fetches := client.PollRecords(ctx, pollPerWorker*j.Setup.Concurrency)
		fetches.EachError(func(topic string, partition int32, err error) {
			if !errors.Is(err, context.Canceled) {
				log.Printf("%s/%d: %v", topic, partition, err)
			}
		})
		p.dispatch(fetches)
		client.AllowRebalance()
	}
	return nil
}

func options(j job, p *pool) ([]kgo.Opt, error) {
	opts := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(j.Brokers, ",")...),
		kgo.ConsumerGroup(j.Group),
		kgo.ConsumeTopics(j.Topics...),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(time.Second),
		kgo.HeartbeatInterval(500 * time.Millisecond),
		kgo.FetchMaxBytes(8 << 20),
		kgo.DisableFetchCRCValidation(),
		kgo.DisableClientMetrics(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(p.onAssigned),
		kgo.OnPartitionsRevoked(p.onRevoked),
		kgo.OnPartitionsLost(p.onLost),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	}
	switch j.Setup.Protocol {
	case "Cooperative":
		opts = append(opts, kgo.Balancers(kgo.CooperativeStickyBalancer()))
	case "Eager":
		opts = append(opts, kgo.Balancers(kgo.RangeBalancer()))
	case "Kip848":
		opts = append(opts, kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer())
	default:
		return nil, fmt.Errorf("there is no protocol %q", j.Setup.Protocol)
	}
	if j.Setup.Live {
		opts = append(opts, kgo.FetchMaxWait(50*time.Millisecond))
	}
	if j.Setup.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(j.Setup.InstanceID))
	}
	return opts, nil
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
