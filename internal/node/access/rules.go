package access

import (
	"strings"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// rights maps a gRPC method to the right that it needs. A key that ends in a slash covers the methods of that
// service that have no entry of their own. Any other method needs Member.
var rights = map[string]Right{
	"/daybook.storage.v1.StorageService/":       Write,
	"/daybook.storage.v1.StorageService/Open":   Read, // requirementOf raises this to Write unless the mode is observe
	"/daybook.storage.v1.StorageService/Info":   Read,
	"/daybook.storage.v1.StorageService/Read":   Read,
	"/daybook.storage.v1.StorageService/Exists": Read,
	"/daybook.storage.v1.StorageService/List":   Read,

	"/daybook.log.v1.LogService/":       Write,
	"/daybook.log.v1.LogService/Info":   Read,
	"/daybook.log.v1.LogService/Read":   Read,
	"/daybook.log.v1.LogService/List":   Read,
	"/daybook.log.v1.LogService/Enable": Admin,

	"/daybook.admin.v1.AdminService/":              Operate,
	"/daybook.admin.v1.AdminService/ClusterStatus": Monitor,
	"/daybook.admin.v1.AdminService/ListBookies":   Monitor,
	"/daybook.admin.v1.AdminService/GetSettings":   Monitor,

	"/daybook.admin.v1.RestoreService/": Operate,

	"/daybook.bookie.v1.BookieService/":  Bookie,
	"/daybook.bookie.v1.JournalService/": Bookie,

	"/daybook.gateway.v1.DiscoveryService/":      Connect,
	"/grpc.health.v1.Health/":                    Connect,
	"/grpc.reflection.v1.ServerReflection/":      Connect,
	"/grpc.reflection.v1alpha.ServerReflection/": Connect,
}

func rightFor(method string) Right {
	if right, listed := rights[method]; listed {
		return right
	}
	return rights[method[:strings.LastIndex(method, "/")+1]]
}

// requirement is what a call needs: a right and, for Read, Write and Admin, the names on which it is needed.
type requirement struct {
	right Right
	names []string
}

// requirementOf returns what a call needs, given its method's right and its first message. A request of a type
// whose names it cannot find needs Member.
//
// A handle has both a name and an Incarnation (the head id), and only the name is checked here. That is safe
// because the stores refuse a head id that belongs to another name.
func requirementOf(right Right, request any) requirement {
	if right < Read {
		return requirement{right: right}
	}
	switch r := rpc.MessageOf(request).(type) {
	case *storagev1.OpenRequest:
		if r.Mode != storagev1.Mode_MODE_OBSERVE {
			right = Write
		}
		return requirement{right, []string{r.Name}}
	case *storagev1.ConcatRequest:
		return requirement{right, []string{r.Target.GetName(), r.Source.GetName()}}
	case interface{ GetHandle() *storagev1.Handle }:
		return requirement{right, []string{r.GetHandle().GetName()}}
	case interface{ GetHandle() *logv1.Handle }:
		return requirement{right, []string{r.GetHandle().GetName()}}
	case interface{ GetName() string }:
		return requirement{right, []string{r.GetName()}}
	case interface{ GetPrefix() string }:
		return requirement{right, []string{r.GetPrefix()}}
	}
	return requirement{right: Member}
}
