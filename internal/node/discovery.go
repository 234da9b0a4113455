package node

import (
	"context"
	"time"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/metadata"
)

// discovery is the service from which clients learn the addresses of all gateways.
type discovery struct {
	gatewayv1.UnimplementedDiscoveryServiceServer
	clusterID string
	metadata  metadata.Store
}

// Discover answers without the list while the metadata store is away, since
// this gateway can still serve appends.
func (d discovery) Discover(ctx context.Context, _ *gatewayv1.DiscoverRequest) (*gatewayv1.DiscoverResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	response := &gatewayv1.DiscoverResponse{ClusterId: d.clusterID}
	if bookies, err := roster.List(ctx, d.metadata); err == nil {
		for _, bookie := range bookies {
			if bookie.Registration != nil {
				response.Gateways = append(response.Gateways, bookie.Registration.Address)
			}
		}
	}
	return response, nil
}
