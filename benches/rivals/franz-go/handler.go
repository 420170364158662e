package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/goccy/go-json"
	"github.com/twmb/franz-go/pkg/kgo"
)

type payload struct {
	Ms   uint32 `json:"ms"`
	Fail uint32 `json:"fail"`
	Note string `json:"note"`
}

// handler does what every contestant does with a record.
type handler struct {
	calls  int
	ledger *os.File
	meter  meter
}

func newHandler(j job) (h *handler, err error) {
	h = &handler{calls: *j.Setup.Work.Calls}
	if j.Ledger != "" {
		h.ledger, err = os.OpenFile(j.Ledger, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	}
	return h, err
}

// handle decodes into the worker's own payload, which saves an allocation for each record.
func (h *handler) handle(worker int, p *payload, r *kgo.Record) {
	*p = payload{}
	must(json.Unmarshal(r.Value, p))
	if p.Fail > 0 {
		must(errors.New("a record asks to fail, and a rival does not retry"))
	}
	h.meter.started()
	h.log("start", r)
	if p.Ms > 0 {
		for range h.calls {
			time.Sleep(time.Duration(p.Ms) * time.Millisecond)
		}
	}
	h.log("ok", r)
	h.meter.finished(worker)
}

func (h *handler) log(step string, r *kgo.Record) {
	if h.ledger != nil {
		_, err := fmt.Fprintln(h.ledger, step, time.Now().UnixMicro(), r.Topic, r.Partition, r.Offset, 1)
		must(err)
	}
}
