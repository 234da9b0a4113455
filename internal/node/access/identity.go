// Package access decides who a caller is and what it may do, over gRPC and HTTP.
package access

import (
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Right is what a call needs.
type Right int

// The rights. The zero value is the hardest to have.
const (
	// Member is for a cluster's servers, and includes every other right.
	Member Right = iota
	// Operate is Admin on every name, which is what changes the cluster itself.
	Operate
	// Bookie is the raw bookie service, which reaches all data.
	Bookie
	// Monitor sees the cluster's state and metrics, and no names.
	Monitor
	// Connect comes with any other right.
	Connect
	// Each of these applies to names, and includes those before it.
	Read
	Write
	Admin
)

// Identity is one entry of the identities file.
type Identity struct {
	Name         string `yaml:"name"`
	Certificates list   `yaml:"certificates"`
	TokenFiles   list   `yaml:"token-files"`
	// Once loaded, these are plain prefixes, of which "" matches every name.
	Read    list `yaml:"read"`
	Write   list `yaml:"write"`
	Admin   list `yaml:"admin"`
	Monitor bool `yaml:"monitor"`
	Bookie  bool `yaml:"bookie"`
	Member  bool `yaml:"member"`
}

// anyone is every caller of a server without identities.
var anyone = &Identity{Name: "anyone", Member: true}

// Prefixes returns the beginnings of the names on which the identity has Read, Write or Admin.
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

// has answers, for a right on names, whether the identity has it on any.
func (i *Identity) has(right Right) bool {
	switch right {
	case Member:
		return i.Member
	case Operate:
		return i.Has(Admin, "")
	case Bookie:
		return i.Member || i.Bookie
	case Monitor:
		return i.Monitor || i.has(Operate)
	case Connect:
		return i.Monitor || i.Bookie || i.has(Read)
	}
	return len(i.Prefixes(right)) > 0
}

// Has reports whether the identity has Read, Write or Admin on every name that starts with name.
func (i *Identity) Has(right Right, name string) bool {
	return slices.ContainsFunc(i.Prefixes(right), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (i *Identity) matches(certificate *x509.Certificate) bool {
	return slices.ContainsFunc(namesIn(certificate), func(name string) bool {
		return slices.ContainsFunc(i.Certificates, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // patterns were checked when loaded
			return matched
		})
	})
}

func namesIn(certificate *x509.Certificate) []string {
	names := append([]string{certificate.Subject.CommonName}, certificate.DNSNames...)
	for _, uri := range certificate.URIs {
		names = append(names, uri.String())
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// String is the right as the identities file grants it.
func (r Right) String() string {
	return [...]string{"`member`", "`admin` on \"*\"", "`bookie`", "`monitor`", "any right", "`read`", "`write`", "`admin`"}[r]
}

// lacks explains a refusal, or is empty.
func (i *Identity) lacks(right Right, names []string) string {
	if !i.has(right) {
		return fmt.Sprintf("identity %q does not have %v", i.Name, right)
	}
	for _, name := range names {
		if !i.Has(right, name) {
			return fmt.Sprintf("identity %q does not have %v on %.200q, only on names that start with one of %q", i.Name, right, name, i.Prefixes(right))
		}
	}
	return ""
}
