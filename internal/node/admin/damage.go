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
	// damagePageSize keeps a page well below a frame, even with the longest names.
	damagePageSize = 256
	// damagePagePause is the longest wait between pages, so that a caller can tell a long scan from a dead server.
	damagePagePause = time.Second
)

// damagePages sends what a scan finds. It ignores a failure to send, because that also ends the scan's context.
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

// ListDamage implements the service.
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

// RemoveRecord implements the service.
func (s *Service) RemoveRecord(ctx context.Context, request *adminv1.RemoveRecordRequest) (*adminv1.RemoveRecordResponse, error) {
	remover := damage.Remover{Metadata: s.Metadata, Fencer: s.Repair}
	act := remover.Explain
	if request.Confirmed {
		act = remover.Remove
	}
	consequence, err := act(ctx, request.Path)
	return &adminv1.RemoveRecordResponse{Consequence: consequence}, statusOf(err)
}
