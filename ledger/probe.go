package ledger

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
)

const (
	// probeTimeout bounds each step of a search for a replacement, so that a frozen bookie or metadata store
	// delays it only briefly. tellBookies uses the same bound.
	probeTimeout = 2 * time.Second
	// hastyProbeTimeout is how long a new ledger waits for a bookie that its quorum may not need.
	hastyProbeTimeout = 200 * time.Millisecond
)

var errNoAnswer = errors.New("it does not answer")

// probeResult is a bookie's answer to a probe: its current incarnation, or else why it cannot take adds.
type probeResult struct {
	incarnation uint64
	unfit       error
}

// probe asks a bookie whether it takes adds. The bookie's registration is no substitute for that, because it lags
// behind both a crash and a restart.
func (p *peer) probe() probeResult {
	ask := func() (*bookiev1.ProbeResponse, error) {
		return call(p.client.ctx, p, 0, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
	}
	response, err := ask()
	// Try once more. If the bookie has restarted, the first call may have used a connection to the old process,
	// which shows that it is broken only when it is used.
	if status.Code(err) == codes.Unavailable {
		response, err = ask()
	}
	switch {
	case err != nil:
		return probeResult{unfit: err}
	case response.BookieId != p.id:
		return probeResult{unfit: errors.New("another bookie has its address")}
	case response.ReadOnly && (!response.TakesTier1 || !p.client.options.Tier1):
		return probeResult{unfit: ErrStorageFull}
	}
	return probeResult{incarnation: response.Incarnation}
}

// prober finds out which candidates are writable, in one of several ways.
type prober struct {
	client *Client
	// timeout is how long to wait for each bookie, unless hasty is set.
	timeout time.Duration
	// hasty waits only for hastyProbeTimeout, and not at all if an earlier probe has waited that long. A bookie that was
	// not suspected before keeps its place all the same, so that a slow moment does not spoil a rack spread.
	hasty bool
	// reusesAnswers accepts an answer from up to shareTime ago. While a bookie is down, each of its writers looks for
	// it several times a second, and that load must not grow with the number of writers.
	reusesAnswers bool
	// takesLaggards accepts a bookie that writers have skipped for being slow.
	takesLaggards bool
}

// probeAll probes the candidates concurrently. The last needs no goroutine, and is often the only one.
func (p prober) probeAll(ctx context.Context, candidates []*candidate) {
	var probes sync.WaitGroup
	for i, c := range candidates {
		if i < len(candidates)-1 {
			probes.Go(func() { p.probe(ctx, c) })
		} else {
			p.probe(ctx, c)
		}
	}
	probes.Wait()
}

// probe sets a candidate's incarnation, or else its field unfit or silent.
func (p prober) probe(ctx context.Context, c *candidate) {
	bookie := p.client.peer(c.member.ID)
	if !p.takesLaggards && bookie.isLagging() {
		c.unfit = errLagging
		return
	}
	timeout := p.timeout
	if p.hasty {
		timeout = hastyProbeTimeout
		if bookie.probes.Age() > hastyProbeTimeout {
			timeout = 0
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var result probeResult
	var err error
	if p.reusesAnswers {
		result, err = bookie.recentProbe.get(ctx, bookie.probe)
	} else {
		result, err = bookie.probes.Do(ctx, bookie.probe)
	}
	switch {
	case err != nil && p.hasty && !bookie.suspected():
		c.silent = true
	case err != nil:
		c.unfit = errNoAnswer
	case result.unfit != nil:
		c.unfit = result.unfit
	default:
		c.member.Incarnation = result.incarnation
	}
}
