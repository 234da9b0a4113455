package admin

import (
	"context"
	"sync"
	"time"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/repair/damage"
)

const (
	// damagePageSize is the number of findings at which a page is sent. It keeps a page well below
	// rpc.FrameBytes, even with the longest names.
	damagePageSize = 256
	// damagePagePause is the longest wait between pages. An empty page is sent if need be, so that the caller
	// can tell a long scan from a dead server.
	damagePagePause = time.Second
)

// damagePages gathers the findings of an audit and sends them to the caller in pages. While the audit runs it
// ignores a failure to send, because a broken stream also ends the audit's context.
type damagePages struct {
	stream adminv1.AdminService_ListDamageServer

	mu   sync.Mutex
	page *adminv1.ListDamageResponse
}

func (p *damagePages) Damage(found *adminv1.Damage) {
	p.add(func() { p.page.Damage = append(p.page.Damage, found) })
}

func (p *damagePages) Undecodable(record *adminv1.UndecodableRecord) {
	p.add(func() { p.page.Undecodable = append(p.page.Undecodable, record) })
}

// add calls change with mu held, and sends the page if it is now full.
func (p *damagePages) add(change func()) {
	p.mu.Lock()
	change()
	full := len(p.page.Damage)+len(p.page.Undecodable) >= damagePageSize
	p.mu.Unlock()
	if full {
		_ = p.send()
	}
}

func (p *damagePages) send() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	page := p.page
	p.page = &adminv1.ListDamageResponse{}
	return p.stream.Send(page)
}

// ListDamage audits the cluster, and streams the damaged ranges of segments and logs and the records that
// cannot be decoded.
func (s *Service) ListDamage(_ *adminv1.ListDamageRequest, stream adminv1.AdminService_ListDamageServer) error {
	ctx, stop := context.WithCancel(stream.Context())
	defer stop()
	view, _, err := s.survey(ctx)
	if err != nil {
		return statusOf(err)
	}

	pages := &damagePages{stream: stream, page: &adminv1.ListDamageResponse{}}
	var pacing sync.WaitGroup
	pacing.Go(func() {
		for background.Pause(ctx, damagePagePause) == nil {
			_ = pages.send()
		}
	})
	_, err = s.Repair.Audit(ctx, view, pages)
	stop()
	pacing.Wait()
	if err != nil {
		return statusOf(err)
	}
	return pages.send()
}

// RemoveRecord removes a metadata record that cannot be decoded, and says what is lost with it. Unless the
// request is confirmed, it only says what would be lost.
func (s *Service) RemoveRecord(ctx context.Context, request *adminv1.RemoveRecordRequest) (*adminv1.RemoveRecordResponse, error) {
	remover := damage.Remover{Metadata: s.Metadata, Fencer: s.Repair}
	act := remover.Explain
	if request.Confirmed {
		act = remover.Remove
	}
	consequence, err := act(ctx, request.Path)
	return &adminv1.RemoveRecordResponse{Consequence: consequence}, statusOf(err)
}
