package node

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/node/statuspage"
)

// Route is a path that the HTTP listener serves, with the right that a caller needs for it.
type Route struct {
	Pattern string
	right   access.Right
	handler http.HandlerFunc
}

// aliveRoute is the liveness check, which succeeds whenever the process answers at all.
var aliveRoute = Route{"GET /healthz", access.Connect, checkHandler(func(context.Context) error { return nil })}

// Routes returns every route of the HTTP listener. It is exported so that a test can check each route's right.
func (p *Process) Routes() []Route {
	routes := []Route{
		aliveRoute,
		{"GET /readyz", access.Connect, checkHandler(p.checkReady)},
		{"GET /metrics", access.Monitor, p.metrics.Handler(p.streamsToReport)},
	}
	if p.Halted != nil {
		routes = append(routes, Route{"GET /", access.Monitor, checkHandler(p.checkReady)})
	} else {
		front := p.front()
		for pattern, handler := range statuspage.New(front.admin, front.segments, front.logs).Routes() {
			routes = append(routes, Route{pattern, access.Monitor, p.whileServing(handler)})
		}
	}
	if p.settings.Pprof {
		routes = append(routes,
			Route{"GET /debug/pprof/", access.Operate, pprof.Index},
			Route{"GET /debug/pprof/profile", access.Operate, pprof.Profile},
			Route{"GET /debug/pprof/trace", access.Operate, pprof.Trace},
		)
	}
	return routes
}

// checkHandler returns a handler that answers "ok" if check succeeds, and otherwise 503 with check's error.
func checkHandler(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, cli.Printable(err.Error()), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

// checkReady returns why the gateway cannot take calls, or nil if it can. A server whose bookie is read-only
// is still ready, since its gateway can write to other bookies.
func (p *Process) checkReady(ctx context.Context) error {
	if err := p.checkServing(); err != nil {
		return err
	}
	if err := p.checkMetadata(ctx); err != nil {
		return err
	}
	return p.front().journal.Check(ctx)
}

// checkServing fails if the process is stopping, is halted, or waits for a restore to finish. It does no I/O.
func (p *Process) checkServing() error {
	if reason := p.stopped.Load(); reason != nil {
		return *reason
	}
	if p.Halted != nil {
		return p.Halted
	}
	if !p.front().isRestored() {
		return errRestoring
	}
	return nil
}

// whileServing wraps a handler so that it answers 503 while checkServing fails. During a restore the status
// page would otherwise show a cluster that seems to be empty.
func (p *Process) whileServing(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := p.checkServing(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		next(w, r)
	}
}

// checkMetadata fails unless the process has a session with the metadata store, or gets one within a second.
func (p *Process) checkMetadata(ctx context.Context) error {
	if p.store == nil {
		return p.Halted // a halted standalone server does not open its embedded store
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := p.store.Session(ctx)
	return err
}

// requireOwnHost refuses a request unless its Host header is an IP address or one of this server's names. This
// defeats DNS rebinding, in which a web site points its own name at this server so that a visitor's browser
// reads the pages for it. A listener with TLS needs no such check, since its certificate would not match the
// site's name.
func (p *Process) requireOwnHost(next http.Handler) http.Handler {
	hostOf := func(address string) string {
		return strings.TrimSuffix(strings.ToLower((&url.URL{Host: strings.TrimSpace(address)}).Hostname()), ".")
	}
	own := map[string]bool{}
	for _, address := range slices.Concat([]string{"localhost", p.settings.HTTP, p.Address}, p.settings.HTTPHosts) {
		own[hostOf(address)] = true
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := hostOf(r.Host); net.ParseIP(host) == nil && !own[host] {
			http.Error(w, "use an IP address or localhost, or give the server this name in --http-hosts", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (p *Process) newHTTPServer(routes []Route) *http.Server {
	mux := http.NewServeMux()
	for _, route := range routes {
		mux.Handle(route.Pattern, p.guard.Require(route.right, route.handler))
	}
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	if p.guard.Own.TLS == nil {
		server.Handler = p.requireOwnHost(mux)
	}
	return server
}

func (p *Process) serveHTTP() {
	server := p.newHTTPServer(p.Routes())
	p.closers = append(p.closers, server)
	go func() { _ = server.Serve(p.httpListener) }()
}
