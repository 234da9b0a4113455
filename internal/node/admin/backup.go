package admin

import (
	"bufio"
	"bytes"
	"context"
	"errors"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// backupFrameBytes is how much of a backup is buffered before it is sent. It is small, so that the client sees
// progress while the server is still reading the metadata.
const backupFrameBytes = 32 << 10

// backupWriter is an io.Writer that sends each Write as one message of the stream.
type backupWriter struct {
	stream adminv1.AdminService_BackupMetadataServer
}

func (w backupWriter) Write(data []byte) (int, error) {
	return len(data), w.stream.Send(&adminv1.BackupMetadataResponse{Data: bytes.Clone(data)})
}

// BackupMetadata streams a backup file of the cluster's metadata.
func (s *Service) BackupMetadata(_ *adminv1.BackupMetadataRequest, stream adminv1.AdminService_BackupMetadataServer) error {
	out := bufio.NewWriterSize(backupWriter{stream}, backupFrameBytes)
	if err := backup.Write(stream.Context(), s.Metadata, s.ClusterID, out); err != nil {
		return statusOf(err)
	}
	return statusOf(out.Flush())
}

// ConfirmRestore records that the operator accepts the result of a restore, which lets the cluster free space
// again.
func (s *Service) ConfirmRestore(ctx context.Context, _ *adminv1.ConfirmRestoreRequest) (*adminv1.ConfirmRestoreResponse, error) {
	return &adminv1.ConfirmRestoreResponse{}, statusOf(backup.Confirm(ctx, s.Metadata, s.ClusterID))
}

// isRestoreUnconfirmed reports whether a restore is waiting for ConfirmRestore. The sign is that the metadata
// lacks the permit node, without which no space is freed.
func (s *Service) isRestoreUnconfirmed(ctx context.Context) (bool, error) {
	_, err := s.Metadata.Get(ctx, cluster.PermitPath(s.ClusterID))
	if errors.Is(err, metadata.ErrNotFound) {
		return true, nil
	}
	return false, err
}
