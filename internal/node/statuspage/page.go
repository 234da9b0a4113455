// Package statuspage serves a read-only web page about the whole cluster. Package node mounts it on the HTTP
// listener. Its templates, script and styles are embedded, so a browser loads nothing from other sites.
//
// page.go has the routes. Each other file builds the data for one part: cluster.go the summary and the plots,
// search.go the lists of segments and logs, streams.go Kafka's topics and groups, and chain.go the drawing of
// one chain. cached.go limits how often the cluster is asked.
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

// Page is the status page. Its handlers must be wrapped in access.Guard.Require, since they show only the
// names that the caller may read.
type Page struct {
	admin    *admin.Service
	segments *storageledger.Store
	logs     *logs.Store
	// rendering limits how many requests render a template at once.
	rendering *semaphore.Weighted
	// These results are shared by all requests, so more viewers put no more load on the cluster.
	view    cached[repair.View]
	status  cached[*adminv1.ClusterStatusResponse]
	streams cached[*adminv1.DescribeStreamsResponse]
}

// New returns a Page. It asks the cluster for nothing until a request comes.
func New(service *admin.Service, segments *storageledger.Store, logs *logs.Store) *Page {
	p := &Page{admin: service, segments: segments, logs: logs, rendering: semaphore.NewWeighted(concurrentRequests)}
	p.view.load = service.Repair.Survey
	p.status.load = func(ctx context.Context) (*adminv1.ClusterStatusResponse, error) {
		return service.ClusterStatus(ctx, &adminv1.ClusterStatusRequest{})
	}
	p.streams.load = func(ctx context.Context) (*adminv1.DescribeStreamsResponse, error) {
		return service.DescribeStreams(ctx, &adminv1.DescribeStreamsRequest{})
	}
	return p
}

// Routes returns the page's handlers by their http.ServeMux patterns.
func (p *Page) Routes() map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{
		"GET /{$}":     p.render("home.html", p.home),
		"GET /cluster": p.render("cluster.html", func(r *http.Request) (any, error) { return p.summary(r.Context()), nil }),
		"GET /chain":   p.render("chain.html", p.chain),
		"GET /live":    p.live,
		"GET /static/": http.FileServerFS(files).ServeHTTP,
	}
}

// render returns a handler that executes the named template on the data that model returns. It renders into a
// buffer, so that a failure gives an error status instead of half a page.
func (p *Page) render(name string, model func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		if err := p.rendering.Acquire(ctx, 1); err != nil {
			fail(w, err)
			return
		}
		defer p.rendering.Release(1)

		data, err := model(r.WithContext(ctx))
		if err != nil {
			fail(w, err)
			return
		}
		var page bytes.Buffer
		if err := templates.ExecuteTemplate(&page, name, data); err != nil {
			fail(w, err)
			return
		}

		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = page.WriteTo(w)
	}
}

// fail answers with err's text and the HTTP status that fits it.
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
