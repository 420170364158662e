package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// job is the part of the harness's Job (benches/src/job.rs) that a rival reads.
type job struct {
	Brokers string
	Group   string
	Topics  []string
	Setup   setup
	Goal    *goal
	Ledger  string
}

type setup struct {
	Mode        string
	Concurrency int
	Adaptive    bool
	Style       string
	Work        struct{ Calls *int }
	RateLimit   *int    `json:"rate_limit"`
	DeadLetter  *string `json:"dead_letter"`
	Protocol    string
	InstanceID  string `json:"instance_id"`
	Live        bool
}

type goal struct {
	Records uint64
	Cap     duration
}

// duration is how serde writes Rust's Duration.
type duration struct {
	Secs  int64 `json:"secs"`
	Nanos int64 `json:"nanos"`
}

func durationOf(d time.Duration) duration {
	return duration{int64(d / time.Second), int64(d % time.Second)}
}

func (d duration) value() time.Duration {
	return time.Duration(d.Secs)*time.Second + time.Duration(d.Nanos)
}

func parseJob(text string) (job, error) {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return j, fmt.Errorf("the last argument is not a job: %w", err)
	}
	s := j.Setup
	switch {
	case s.Work.Calls == nil:
		return j, errors.New("a rival's only work is Calls")
	case s.Style != "Closure" || s.Adaptive || s.RateLimit != nil || s.DeadLetter != nil:
		return j, errors.New("a rival has no other style than Closure, and no adaptive limit, rate limit or dead letters")
	case s.Concurrency < 1:
		return j, errors.New("the concurrency must be at least 1")
	}
	return j, nil
}
