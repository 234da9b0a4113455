package access

import (
	"context"
	"errors"
	"net/http"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

type identityKey struct{}

// Require wraps an HTTP handler so that it serves only callers that have right, and answers others with 401 or
// 403. A token may come as a bearer token or, for browsers, as the password of basic authentication with any
// user name.
func (g *Guard) Require(right Right, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := r.Header.Get("Authorization")
		_, token, basic := r.BasicAuth()
		if !basic {
			token = bearer(header)
		}
		identity, err := g.check(newCaller(r.RemoteAddr, r.TLS, token, header != ""), right)
		switch {
		case errors.Is(err, failure.ErrUnauthenticated):
			w.Header().Set("WWW-Authenticate", `Basic realm="Daybook: any user name, and a token as the password"`)
			http.Error(w, err.Error(), http.StatusUnauthorized)
		case err != nil:
			http.Error(w, err.Error(), http.StatusForbidden)
		default:
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), identityKey{}, identity)))
		}
	})
}

// IdentityOf returns the caller's identity from the context of a request that Guard.Require has let through.
// It panics on any other context.
func IdentityOf(ctx context.Context) *Identity { return ctx.Value(identityKey{}).(*Identity) }
