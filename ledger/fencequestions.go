package ledger

import (
	"context"
	"sync"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
)

// fenceQuestions gathers the questions of all a client's writers to one bookie. One call is in flight at a time, and the
// questions that arise meanwhile share the next. So each is sent after it was asked, and a busy client needs few calls.
type fenceQuestions struct {
	mu sync.Mutex
	// next is what the next call will ask, and answered has the callback of each question.
	next     []*bookiev1.FenceQuestion
	answered []func(unfenced bool)
	sending  bool
}

// askFence asks the bookie whether a ledger is unfenced. It never blocks, and calls answered once, which must not block
// either. The answer is false if the call fails, or too many questions wait.
func (p *peer) askFence(question *bookiev1.FenceQuestion, answered func(unfenced bool)) {
	q := &p.fenceQuestions
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.next) == rpc.FrameItems {
		answered(false)
		return
	}
	q.next = append(q.next, question)
	q.answered = append(q.answered, answered)
	if !q.sending {
		q.sending = true
		go p.sendFenceQuestions()
	}
}

// take removes the waiting questions. If there are none, the sender must end.
func (q *fenceQuestions) take() (questions []*bookiev1.FenceQuestion, answered []func(bool)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	questions, answered = q.next, q.answered
	q.next, q.answered = nil, nil
	q.sending = len(questions) > 0
	return questions, answered
}

func (p *peer) sendFenceQuestions() {
	for {
		questions, answered := p.fenceQuestions.take()
		if len(questions) == 0 {
			return
		}
		unfenced := p.checkFences(questions)
		for i, answer := range answered {
			answer(len(unfenced) == len(questions) && unfenced[i])
		}
	}
}

// checkFences makes one call, and returns nil if that fails.
func (p *peer) checkFences(questions []*bookiev1.FenceQuestion) (unfenced []bool) {
	// A slow bookie becomes suspected, and so is asked last for a while. A bookie in this process does not: it answers
	// from memory, so a delay only shows that the process is busy.
	if !local.Reaches(p.client.clusterID, p.id) {
		slow := time.AfterFunc(p.client.options.HedgeDelay, func() { p.suspect(false) })
		defer slow.Stop()
	}
	ctx, cancel := context.WithTimeout(p.client.ctx, fenceCheckTimeout)
	defer cancel()
	response, _ := call(ctx, p, 0, bookiev1.BookieServiceClient.CheckFences, &bookiev1.CheckFencesRequest{Questions: questions})
	return response.GetUnfenced()
}
