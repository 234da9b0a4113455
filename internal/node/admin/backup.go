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

// backupFrameBytes is small, so that a client sees progress while the metadata is read.
const backupFrameBytes = 32 << 10

type frames struct {
	stream adminv1.AdminService_BackupMetadataServer
}

func (f frames) Write(data []byte) (int, error) {
	return len(data), f.stream.Send(&adminv1.BackupMetadataResponse{Data: bytes.Clone(data)})
}

// BackupMetadata implements the service.
func (s *Service) BackupMetadata(_ *adminv1.BackupMetadataRequest, stream adminv1.AdminService_BackupMetadataServer) error {
	out := bufio.NewWriterSize(frames{stream}, backupFrameBytes)
	if err := backup.Write(stream.Context(), s.Metadata, s.ClusterID, out); err != nil {
		return statusOf(err)
	}
	return statusOf(out.Flush())
}

// ConfirmRestore implements the service.
func (s *Service) ConfirmRestore(ctx context.Context, _ *adminv1.ConfirmRestoreRequest) (*adminv1.ConfirmRestoreResponse, error) {
	return &adminv1.ConfirmRestoreResponse{}, statusOf(backup.Confirm(ctx, s.Metadata, s.ClusterID))
}

func (s *Service) isOnHold(ctx context.Context) (bool, error) {
	_, err := s.Metadata.Get(ctx, cluster.PermitPath(s.ClusterID))
	if errors.Is(err, metadata.ErrNotFound) {
		return true, nil
	}
	return false, err
}
