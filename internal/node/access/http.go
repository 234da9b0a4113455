package access

import (
	"context"
	"errors"
	"net/http"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

type identityKey struct{}

// Require serves only callers who have a right. A browser gives its token as the password of any user.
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

// IdentityOf returns the caller of a request that Require has let through.
func IdentityOf(ctx context.Context) *Identity { return ctx.Value(identityKey{}).(*Identity) }
