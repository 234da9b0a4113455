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

// Route is a pattern of the HTTP listener, with the right that it needs.
type Route struct {
	Pattern string
	right   access.Right
	handler http.HandlerFunc
}

var aliveRoute = Route{"GET /healthz", access.Connect, verdict(func(context.Context) error { return nil })}

// Routes is all that the HTTP listener serves.
func (p *Process) Routes() []Route {
	routes := []Route{
		aliveRoute,
		{"GET /readyz", access.Connect, verdict(p.checkReady)},
		{"GET /metrics", access.Monitor, p.metrics.Handler(p.streamsToReport)},
	}
	if p.Halted != nil {
		routes = append(routes, Route{"GET /", access.Monitor, verdict(p.checkReady)})
	} else {
		front := p.front()
		for pattern, handler := range statuspage.New(front.admin, front.segments, front.logs).Routes() {
			routes = append(routes, Route{pattern, access.Monitor, p.whileServing(handler)})
		}
	}
	if p.settings.Pprof {
		routes = append(routes, Route{"GET /debug/pprof/", access.Operate, pprof.Index},
			Route{"GET /debug/pprof/profile", access.Operate, pprof.Profile}, Route{"GET /debug/pprof/trace", access.Operate, pprof.Trace})
	}
	return routes
}

func verdict(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, cli.Printable(err.Error()), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

// checkReady asks whether the gateway can take calls. A read-only bookie is no reason against.
func (p *Process) checkReady(ctx context.Context) error {
	if err := p.checkServing(); err != nil {
		return err
	}
	if err := p.checkMetadata(ctx); err != nil {
		return err
	}
	return p.front().journal.Check(ctx)
}

func (p *Process) checkServing() error {
	if reason := p.stopped.Load(); reason != nil {
		return *reason
	} else if p.Halted != nil {
		return p.Halted
	} else if !p.front().isRestored() {
		return errRestoring
	}
	return nil
}

// whileServing keeps a page from showing an empty cluster in place of one that is not restored yet.
func (p *Process) whileServing(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := p.checkServing(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		next(w, r)
	}
}

func (p *Process) checkMetadata(ctx context.Context) error {
	if p.store == nil {
		return p.Halted
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := p.store.Session(ctx)
	return err
}

// onlyByOwnName keeps a web site from reading the listener through a DNS name of its own. Under TLS the certificate does that.
func (p *Process) onlyByOwnName(next http.Handler) http.Handler {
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
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	if p.guard.Own.TLS == nil {
		server.Handler = p.onlyByOwnName(mux)
	}
	return server
}

func (p *Process) serveHTTP() {
	server := p.newHTTPServer(p.Routes())
	p.closers = append(p.closers, server)
	go func() { _ = server.Serve(p.httpListener) }()
}
