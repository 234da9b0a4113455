// Package access authenticates a server's callers and checks their rights. Package node makes one Guard for
// each process, and puts it in front of the gRPC, HTTP and Kafka listeners. docs/security.md gives the
// operator's view.
//
// Read identity.go (the rights) and guard.go (the check) first. file.go loads the identities file, and
// rules.go says which right each gRPC method needs. grpc.go, http.go and grant.go (for Kafka) apply the check
// to each protocol, and tls.go configures TLS.
package access

import (
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Right is a permission that a call can require and an identity can have.
type Right int

// The rights. The zero value is Member, the strongest, so a method that rules.go does not list is closed to
// all but the cluster's servers.
const (
	// Member is the right of the cluster's own servers, and includes every other right. It has nothing to do
	// with the members of an ensemble.
	Member Right = iota
	// Operate allows operations on the cluster itself, such as changing settings or decommissioning a bookie.
	// An identity has it if it has Admin on every name.
	Operate
	// Bookie allows direct calls to bookies, which can read and destroy any ledger.
	Bookie
	// Monitor allows reading the cluster's status and metrics. It does not reveal the names of segments, logs,
	// topics or groups.
	Monitor
	// Connect allows discovery, health checks and gRPC reflection. An identity has it if it has any other right.
	Connect
	// Read, Write and Admin are granted on prefixes of the names of segments and logs. Write includes Read, and
	// Admin includes both and also allows enabling a disabled log. These three must stay last, since
	// requirementOf relies on the order.
	Read
	Write
	Admin
)

// Identity is one entry of the identities file: how a caller is recognised, and which rights it has.
type Identity struct {
	Name string `yaml:"name"`
	// Certificates holds path.Match patterns for the names in a client certificate.
	Certificates list `yaml:"certificates"`
	// TokenFiles holds the paths of files with one token each. A relative path starts at the directory of the
	// identities file.
	TokenFiles list `yaml:"token-files"`
	// Read, Write and Admin hold the prefixes of the names on which the right is granted. Loading removes a
	// final "*", so "*" becomes "", which matches every name.
	Read    list `yaml:"read"`
	Write   list `yaml:"write"`
	Admin   list `yaml:"admin"`
	Monitor bool `yaml:"monitor"`
	Bookie  bool `yaml:"bookie"`
	Member  bool `yaml:"member"`
}

// anyone is the identity of every caller on a server that has no identities file. It has all rights.
var anyone = &Identity{Name: "anyone", Member: true}

// Prefixes returns the prefixes of the names on which the identity has right, which is Read, Write or Admin.
func (i *Identity) Prefixes(right Right) []string {
	switch {
	case i.Member:
		return []string{""}
	case right == Read:
		return slices.Concat(i.Read, i.Write, i.Admin)
	case right == Write:
		return slices.Concat(i.Write, i.Admin)
	}
	return i.Admin
}

// hasAny reports whether the identity has right. For Read, Write and Admin, having it on any prefix is enough.
func (i *Identity) hasAny(right Right) bool {
	switch right {
	case Member:
		return i.Member
	case Operate:
		return i.Has(Admin, "")
	case Bookie:
		return i.Member || i.Bookie
	case Monitor:
		return i.Monitor || i.hasAny(Operate)
	case Connect:
		return i.Monitor || i.Bookie || i.hasAny(Read)
	}
	return len(i.Prefixes(right)) > 0
}

// Has reports whether the identity has right (Read, Write or Admin) on name. Since rights are granted on
// prefixes, the identity then also has it on every name that starts with name.
func (i *Identity) Has(right Right, name string) bool {
	return slices.ContainsFunc(i.Prefixes(right), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// matches reports whether a name in certificate matches one of the identity's patterns.
func (i *Identity) matches(certificate *x509.Certificate) bool {
	return slices.ContainsFunc(namesIn(certificate), func(name string) bool {
		return slices.ContainsFunc(i.Certificates, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // patterns were checked when loaded
			return matched
		})
	})
}

// namesIn returns a certificate's common name, DNS names and URIs.
func namesIn(certificate *x509.Certificate) []string {
	names := append([]string{certificate.Subject.CommonName}, certificate.DNSNames...)
	for _, uri := range certificate.URIs {
		names = append(names, uri.String())
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// String names the right for an error message, in the words of the identities file.
func (r Right) String() string {
	return [...]string{"`member`", "`admin` on \"*\"", "`bookie`", "`monitor`", "any right", "`read`", "`write`", "`admin`"}[r]
}

// explainRefusal returns "" if the identity has right, and has it on each of names. Otherwise it says what is
// missing.
func (i *Identity) explainRefusal(right Right, names []string) string {
	if !i.hasAny(right) {
		return fmt.Sprintf("identity %q does not have %v", i.Name, right)
	}
	for _, name := range names {
		if !i.Has(right, name) {
			return fmt.Sprintf("identity %q does not have %v on %.200q, only on names that start with one of %q",
				i.Name, right, name, i.Prefixes(right))
		}
	}
	return ""
}
