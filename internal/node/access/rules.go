package access

import (
	"strings"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// rights has a method's right, or else its service's. What is not listed is for members.
var rights = map[string]Right{
	"/daybook.storage.v1.StorageService/":       Write,
	"/daybook.storage.v1.StorageService/Open":   Read, // and Write unless it only observes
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

// need is a right, on each of some names if it applies to names.
type need struct {
	right Right
	names []string
}

// needOf takes a call's first message. The stores never use an incarnation under another name than its own.
func needOf(right Right, request any) need {
	if right < Read {
		return need{right: right}
	}
	if borrowed, ok := request.(*rpc.Borrowed); ok {
		request = borrowed.Message
	}
	switch r := request.(type) {
	case *storagev1.OpenRequest:
		if r.Mode != storagev1.Mode_MODE_OBSERVE {
			right = Write
		}
		return need{right, []string{r.Name}}
	case *storagev1.ConcatRequest:
		return need{right, []string{r.Target.GetName(), r.Source.GetName()}}
	case interface{ GetHandle() *storagev1.Handle }:
		return need{right, []string{r.GetHandle().GetName()}}
	case interface{ GetHandle() *logv1.Handle }:
		return need{right, []string{r.GetHandle().GetName()}}
	case interface{ GetName() string }:
		return need{right, []string{r.GetName()}}
	case interface{ GetPrefix() string }:
		return need{right, []string{r.GetPrefix()}}
	}
	return need{right: Member}
}
