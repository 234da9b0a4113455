package node_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	readers  = "reader viewer writer keeper operator member"
	writers  = "writer keeper operator member"
	monitors = "monitor viewer operator member"
	everyone = "reader writer keeper neighbour monitor viewer raw operator member"
)

// permitted lists the identities that may call each gRPC method or HTTP path, for a name under mine/. A
// service's entry covers its methods that have no entry of their own.
var permitted = map[string]string{
	"StorageService": writers, "StorageService.Info": readers, "StorageService.Read": readers, "StorageService.Exists": readers, "StorageService.List": readers,
	"LogService": writers, "LogService.Info": readers, "LogService.Read": readers, "LogService.List": readers, "LogService.Enable": "keeper operator member",
	"AdminService": "operator member", "AdminService.ClusterStatus": monitors, "AdminService.ListBookies": monitors, "AdminService.GetSettings": monitors,
	"BookieService": "raw member", "JournalService": "raw member", "RestoreService": "operator member",
	"PeerService": "member", "BrokerService": "member", "DiscoveryService": everyone, "Health": everyone, "ServerReflection": everyone,

	"/healthz": everyone, "/readyz": everyone, "/metrics": monitors, "/": monitors, "/cluster": monitors, "/live": monitors, "/static/": monitors,
	"/chain": "viewer operator member", "/debug/pprof/": "operator member", "/debug/pprof/profile": "operator member", "/debug/pprof/trace": "operator member",
}

// served returns every gRPC method that the server has, found by reflection.
func (s *secured) served() (methods []protoreflect.MethodDescriptor) {
	stream, err := reflectionv1.NewServerReflectionClient(s.conn(s.token("member"))).ServerReflectionInfo(s.ctx)
	s.NoError(err)
	s.NoError(stream.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}}))
	response, err := stream.Recv()
	s.NoError(err)
	for _, service := range response.GetListServicesResponse().GetService() {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.Name))
		s.NoError(err)
		for i, all := 0, found.(protoreflect.ServiceDescriptor).Methods(); i < all.Len(); i++ {
			methods = append(methods, all.Get(i))
		}
	}
	s.Greater(len(methods), 40)
	return methods
}

// naming sets every name and prefix in a request and its handles to mine/x, and leaves the other fields empty.
func naming(message protoreflect.Message) protoreflect.Message {
	for i, fields := 0, message.Descriptor().Fields(); i < fields.Len(); i++ {
		if field := fields.Get(i); field.Name() == "name" || field.Name() == "prefix" {
			message.Set(field, protoreflect.ValueOfString("mine/x"))
		} else if field.Message() != nil && field.Message().Name() == "Handle" {
			naming(message.Mutable(field).Message())
		}
	}
	return message
}

// call sends method one request from naming, and returns the status code of the first answer.
func (s *secured) call(conn *grpc.ClientConn, method protoreflect.MethodDescriptor) codes.Code {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err == nil {
		_ = stream.SendMsg(naming(dynamicpb.NewMessage(method.Input())).Interface())
		_ = stream.CloseSend()
		err = stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
	}
	return status.Code(err)
}

// strangers returns credentials that match no identity, by their descriptions.
func (s *secured) strangers() map[string]auth.Files {
	wrongToken := s.ca.Issue("member")
	wrongToken.Token = harness.WriteFile(s.t, filepath.Join(s.t.TempDir(), "token"), rand.Text())
	return map[string]auth.Files{
		"nothing": {CA: s.ca.File}, "a wrong token": {CA: s.ca.File, Token: wrongToken.Token}, "a wrong token and a good certificate": wrongToken,
		"an unlisted certificate": s.ca.Issue("unlisted"),
	}
}

// forged returns a certificate that has the servers' name, but is signed by another CA.
func (s *secured) forged() auth.Files {
	files := harness.NewCA(s.t).Issue("member")
	files.CA = s.ca.File
	return files
}

func TestEveryCallNeedsItsRight(t *testing.T) {
	s := prepare(t).start()
	methods := s.served()
	for what, files := range s.strangers() {
		conn := s.conn(files)
		for _, method := range methods {
			s.Equal(codes.Unauthenticated, s.call(conn, method), "%s with %s", method.FullName(), what)
		}
	}
	for name := range rights {
		for _, conn := range []*grpc.ClientConn{s.conn(s.token(name)), s.conn(s.ca.Issue(name))} {
			for _, method := range methods {
				service := string(method.Parent().Name())
				allowed, listed := permitted[service+"."+string(method.Name())]
				if !listed {
					allowed, listed = permitted[service]
				}
				s.True(listed, service)
				code := s.call(conn, method)
				s.NotEqual(codes.Unauthenticated, code)
				s.Equal(slices.Contains(strings.Fields(allowed), name), code != codes.PermissionDenied, "%s as %s: %v", method.FullName(), name, code)
			}
		}
	}
	s.Equal(codes.Unavailable, s.call(s.conn(auth.Files{}), methods[0]), "without TLS")
	s.Equal(codes.Unavailable, s.call(s.conn(s.forged()), methods[0]), "no handshake")
}

func TestEveryRouteNeedsItsRight(t *testing.T) {
	s := prepare(t).start()
	strangers := s.strangers()
	for _, route := range s.Routes() {
		path := strings.TrimSuffix(strings.Fields(route.Pattern)[1], "{$}")
		s.Contains(permitted, path)
		code, _ := s.get(s.forged(), path)
		s.Zero(code, "no handshake")
		for what, files := range strangers {
			code, _ := s.get(files, path)
			s.Equal(http.StatusUnauthorized, code, "%s with %s", path, what)
		}
		for name := range rights {
			for _, files := range []auth.Files{s.token(name), s.ca.Issue(name)} {
				path := path
				if strings.HasPrefix(path, "/debug/pprof/") && strings.Contains(permitted[path], name) {
					path = "/debug/pprof/" // a CPU profile or a trace would take seconds
				}
				code, body := s.get(files, path+"?name=mine/x")
				s.NotContains([]int{0, http.StatusUnauthorized}, code, body)
				s.Equal(slices.Contains(strings.Fields(permitted[path]), name), code != http.StatusForbidden, "%s as %s: %d", path, name, code)
			}
		}
	}
}

func TestRightsCannotBeStretchedToOtherNames(t *testing.T) {
	s := prepare(t).start()
	operator, writer, reader := s.dial("operator"), s.dial("writer"), s.dial("reader")
	theirs, err := operator.Create(s.ctx, "theirs/x", tier2.CreateOptions{})
	s.NoError(err)
	s.NoError(operator.Write(s.ctx, theirs, 0, []byte("secret")))
	mine, err := writer.Create(s.ctx, "mine/x", tier2.CreateOptions{})
	s.NoError(err)

	disguised := theirs
	disguised.Name = mine.Name
	_, appendErr := writer.Append(s.ctx, disguised, []byte("x"))
	_, readErr := writer.Read(s.ctx, disguised, 0, make([]byte, 6))
	for _, err := range []error{appendErr, readErr, writer.Seal(s.ctx, disguised), writer.Truncate(s.ctx, disguised, 1), writer.Delete(s.ctx, disguised)} {
		s.ErrorIs(err, tier2.ErrNotFound)
	}
	s.NoError(operator.Seal(s.ctx, theirs))
	disguised.Name = "mine/y"
	s.ErrorIs(writer.Concat(s.ctx, mine, disguised), tier2.ErrNotFound)
	s.ErrorIs(writer.Concat(s.ctx, mine, theirs), tier2.ErrPermissionDenied)
	s.ErrorIs(writer.Concat(s.ctx, theirs, mine), tier2.ErrPermissionDenied)
	for _, err := range writer.List(s.ctx, "min", "") {
		s.ErrorIs(err, tier2.ErrPermissionDenied)
		s.ErrorContains(err, `only on names that start with one of ["mine/"]`)
	}

	_, err = reader.OpenRead(s.ctx, mine.Name, tier2.NextEpoch)
	s.ErrorIs(err, tier2.ErrPermissionDenied, "it would take ownership")
	_, err = reader.Append(s.ctx, mine, []byte("x"))
	s.ErrorIs(err, tier2.ErrPermissionDenied)
	s.NotErrorIs(err, tier2.ErrOutcomeUnknown)
	_, err = reader.Observe(s.ctx, mine.Name)
	s.NoError(err)
	s.NoError(writer.Write(s.ctx, mine, 0, []byte("still the owner")))
}

func TestRevocationEndsOpenStreams(t *testing.T) {
	s := prepare(t).start()
	writer, reader, operator := s.dial("writer"), s.dial("reader"), s.dial("operator")
	handle, err := operator.Create(s.ctx, "mine/x", tier2.CreateOptions{})
	s.NoError(err)
	s.NoError(operator.Write(s.ctx, handle, 0, []byte("x")))
	follow, stop := iter.Pull2(reader.Follow(s.ctx, handle, 0))
	defer stop()
	_, err, _ = follow()
	s.NoError(err)
	logs, err := tier1.Dial(s.ctx, []string{s.Address}, tier1.Options{Credentials: s.load(s.token("writer"))})
	s.NoError(err)
	defer logs.Close()
	log, err := logs.Open(s.ctx, "mine/log", tier1.OpenOptions{})
	s.NoError(err)
	_, err = log.Append(s.ctx, nil)
	s.NoError(err)

	harness.WriteFile(t, s.access.Identities, strings.Replace(harness.ReadFile(t, s.access.Identities), rights["reader"], "read: other/", 1))
	s.NoError(os.Remove(s.token("writer").Token))
	harness.Await(t, "both are refused", func() bool {
		_, writerErr := writer.Info(s.ctx, handle.Name)
		_, readerErr := reader.Info(s.ctx, handle.Name)
		return writerErr != nil && readerErr != nil
	})
	_, err = log.Append(s.ctx, nil)
	s.ErrorIs(err, tier1.ErrUnauthenticated)
	s.NotErrorIs(err, tier1.ErrOutcomeUnknown)
	s.ErrorIs(log.Close(s.ctx), tier1.ErrUnauthenticated)
	s.NoError(operator.Write(s.ctx, handle, 1, []byte("y")))
	_, err, _ = follow()
	s.ErrorIs(err, tier2.ErrPermissionDenied)
}

func TestCertificatesChangeWithoutARestart(t *testing.T) {
	s := prepare(t)
	s.access.MutualTLS, s.access.Identities = true, ""
	s.access.TLS.CA = harness.WriteFile(t, filepath.Join(s.dir, "ca"), harness.ReadFile(t, s.ca.File))
	s.start()
	serves := func(files auth.Files) bool {
		_, err := s.tryDial(files)
		code, _ := s.get(files, "/healthz")
		return err == nil && code == http.StatusOK
	}
	refuses := func(files auth.Files) {
		_, err := s.tryDial(files)
		s.ErrorIs(err, tier2.ErrUnavailable)
		code, _ := s.get(files, "/healthz")
		s.Zero(code)
	}
	next := harness.NewCA(t)
	before, after, renewed := s.ca.Issue("client"), next.Issue("client"), next.Issue("member")
	s.True(serves(before))
	refuses(s.forged())
	refuses(auth.Files{CA: s.ca.File})

	for to, from := range map[string]string{s.access.TLS.CA: renewed.CA, s.access.TLS.Cert: renewed.Cert, s.access.TLS.Key: renewed.Key} {
		harness.WriteFile(t, to, harness.ReadFile(t, from))
	}
	harness.Await(t, "both listeners have the new files", func() bool { return serves(after) })
	before.CA = after.CA
	refuses(before)

	client, err := tier2.Dial(s.ctx, []string{s.Address}, tier2.Options{Credentials: s.load(after), Patience: time.Minute})
	s.NoError(err)
	defer client.Close()
	handle, err := client.Create(s.ctx, "x", tier2.CreateOptions{})
	s.NoError(err)
	s.NoError(client.Write(s.ctx, handle, 0, []byte("members call each other with them too")))
	_, err = io.ReadAll(client.NewReader(s.ctx, handle))
	s.NoError(err)
}

func TestUnworkableSecurityStopsTheStart(t *testing.T) {
	s := prepare(t)
	for want, change := range map[string]func(*node.Settings){
		"give all of":             func(c *node.Settings) { c.Access.TLS.Key = "" },
		"does not match":          func(c *node.Settings) { c.Access.TLS.Key = s.ca.Issue("member").Key },
		"no certificate in PEM":   func(c *node.Settings) { c.Access.TLS.CA = c.Access.TLS.Key },
		"unknown authority":       func(c *node.Settings) { c.Access.TLS.CA = harness.NewCA(t).File },
		"a server at example.com": func(c *node.Settings) { c.Advertise = "example.com:1" },
		"clientAuth":              func(c *node.Settings) { c.Access.TLS = s.ca.Issue("member", x509.ExtKeyUsageServerAuth) },
		"`member: true`":          func(c *node.Settings) { c.Access.TLS = s.ca.Issue("operator") },
		`--listen "0.0.0.0:0"`:    func(c *node.Settings) { c.Listen, c.Access.Identities = "0.0.0.0:0", "" },
		`--http "0.0.0.0:0"`:      func(c *node.Settings) { c.HTTP, c.Access.Identities = "0.0.0.0:0", "" },
	} {
		settings := s.settings()
		change(&settings)
		_, err := node.Standalone(s.ctx, settings)
		s.ErrorContains(err, want)
	}
}
