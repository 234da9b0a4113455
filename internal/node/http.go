package node

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/url"
	"strings"
	"time"

	"github.com/daybook-storage/daybook/internal/access"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/statuspage"
)

// Route is a pattern of the HTTP listener, with the right that it needs.
type Route struct {
	Pattern string
	right   access.Right
	handler http.HandlerFunc
}

// Routes is all that the HTTP listener serves.
func (p *Process) Routes() []Route {
	routes := []Route{
		{"GET /healthz", access.Connect, verdict(func(context.Context) error { return nil })},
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

// onlyByLocalName keeps a web site from reading a loopback listener through a DNS name of its own.
func onlyByLocalName(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if net.ParseIP(host) == nil && !strings.EqualFold(host, "localhost") {
			http.Error(w, "use localhost or an IP address, or start the server with --insecure", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (p *Process) serveHTTP() {
	mux := http.NewServeMux()
	for _, route := range p.Routes() {
		mux.Handle(route.Pattern, p.guard.Require(route.right, route.handler))
	}
	server := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	if p.guard.Own.TLS == nil && !p.settings.Insecure {
		server.Handler = onlyByLocalName(mux)
	}
	p.closers = append(p.closers, server)
	go func() { _ = server.Serve(p.httpListener) }()
}
