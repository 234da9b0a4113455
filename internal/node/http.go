package node

import (
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/daybook-storage/daybook/internal/access"
)

// Route is a pattern of the HTTP listener, with the right that it needs.
type Route struct {
	Pattern string
	right   access.Right
	handler http.HandlerFunc
}

// Routes is all that the HTTP listener serves.
func (p *Process) Routes() []Route {
	return []Route{
		{"GET /healthz", access.Connect, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }},
	}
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
	p.closers = append(p.closers, server)
	go func() { _ = server.Serve(p.httpListener) }()
}
