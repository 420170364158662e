package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	resolution          = 5 * time.Millisecond
	firstRecordDeadline = time.Minute
)

// meter counts finished records and times a run. Workers count on different cache lines, and only
// the first handler reads the clock.
type meter struct {
	firstStart atomic.Pointer[time.Time]
	counters   [64]struct {
		_ [120]byte
		n atomic.Uint64
	}
}

func (m *meter) started() {
	if m.firstStart.Load() == nil {
		m.firstStart.CompareAndSwap(nil, new(time.Now()))
	}
}

func (m *meter) finished(worker int) {
	m.counters[uint(worker)%uint(len(m.counters))].n.Add(1)
}

func (m *meter) records() (sum uint64) {
	for i := range m.counters {
		sum += m.counters[i].n.Load()
	}
	return sum
}

func (m *meter) elapsed() time.Duration {
	if start := m.firstStart.Load(); start != nil {
		return time.Since(*start)
	}
	return 0
}

// waitFor blocks until the goal is reached or its time is up.
func (m *meter) waitFor(g goal) error {
	launched := time.Now()
	for m.records() < g.Records && m.elapsed() < g.Cap.value() {
		if m.firstStart.Load() == nil && time.Since(launched) > firstRecordDeadline {
			return fmt.Errorf("no record reached the handler within %v", firstRecordDeadline)
		}
		time.Sleep(resolution)
	}
	return nil
}

func (m *meter) printOutcome() error {
	records, elapsed := m.records(), m.elapsed()
	var used syscall.Rusage
	status, err := os.ReadFile("/proc/self/status")
	if err := errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &used)); err != nil {
		return err
	}
	// The peak in Rusage survives exec, and so includes the harness's own.
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var peak uint64
	if _, err := fmt.Sscan(rest, &peak); err != nil {
		return fmt.Errorf("/proc shows no peak memory: %w", err)
	}
	cpu := time.Duration(used.Utime.Nano() + used.Stime.Nano())
	return json.NewEncoder(os.Stdout).Encode(map[string]any{
		"records":         records,
		"elapsed":         durationOf(elapsed),
		"usage":           map[string]any{"cpu": durationOf(cpu), "peak_rss_kib": peak},
		"rebalances":      0,
		"coalesced_calls": 0,
	})
}
