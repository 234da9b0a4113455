// Package statuspage is a cluster's read-only page for browsers. It loads nothing from elsewhere.
package statuspage

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/internal/node/admin"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/storageledger"
)

const (
	requestTimeout     = 20 * time.Second
	concurrentRequests = 8
)

//go:embed static templates
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"text":  cli.Printable,
	"count": humanize.Comma,
	"bytes": func(n int64) string { return humanize.IBytes(uint64(n)) },
}).ParseFS(files, "templates/*"))

// Page serves callers whom access.Guard has let in.
type Page struct {
	admin    *admin.Service
	segments *storageledger.Store
	logs     *logs.Store
	turns    *semaphore.Weighted
	// However many watch, the cluster is asked at a bounded rate.
	view    shared[repair.View]
	status  shared[*adminv1.ClusterStatusResponse]
	streams shared[*adminv1.DescribeStreamsResponse]
}

// New does no I/O.
func New(service *admin.Service, segments *storageledger.Store, logs *logs.Store) *Page {
	p := &Page{admin: service, segments: segments, logs: logs, turns: semaphore.NewWeighted(concurrentRequests)}
	p.view.load = service.Repair.Survey
	p.status.load = func(ctx context.Context) (*adminv1.ClusterStatusResponse, error) {
		return service.ClusterStatus(ctx, &adminv1.ClusterStatusRequest{})
	}
	p.streams.load = func(ctx context.Context) (*adminv1.DescribeStreamsResponse, error) {
		return service.DescribeStreams(ctx, &adminv1.DescribeStreamsRequest{})
	}
	return p
}

// Routes has a handler for each pattern.
func (p *Page) Routes() map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{
		"GET /{$}":     p.render("home.html", p.home),
		"GET /cluster": p.render("cluster.html", func(r *http.Request) (any, error) { return p.summary(r.Context()), nil }),
		"GET /chain":   p.render("chain.html", p.chain),
		"GET /live":    p.live,
		"GET /static/": http.FileServerFS(files).ServeHTTP,
	}
}

func (p *Page) render(name string, model func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		var page bytes.Buffer
		err := p.turns.Acquire(ctx, 1)
		if err == nil {
			defer p.turns.Release(1)
			var data any
			if data, err = model(r.WithContext(ctx)); err == nil {
				err = templates.ExecuteTemplate(&page, name, data)
			}
		}
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = page.WriteTo(w)
	}
}

func fail(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, failure.ErrNotFound):
		code = http.StatusNotFound
	case errors.Is(err, failure.ErrPermissionDenied):
		code = http.StatusForbidden
	case errors.Is(err, failure.ErrInvalidArgument), errors.Is(err, failure.ErrTooLarge):
		code = http.StatusBadRequest
	}
	http.Error(w, cli.Printable(err.Error()), code)
}
