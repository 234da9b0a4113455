package failover

import (
	"context"
	"time"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/metadata"
)

// Discovery is the service that a Set learns from.
type Discovery struct {
	gatewayv1.UnimplementedDiscoveryServiceServer
	ClusterID string
	Metadata  metadata.Store
}

// Discover answers without the list while the metadata store is away, since
// this gateway can still serve appends.
func (d Discovery) Discover(ctx context.Context, _ *gatewayv1.DiscoverRequest) (*gatewayv1.DiscoverResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	response := &gatewayv1.DiscoverResponse{ClusterId: d.ClusterID}
	if bookies, err := roster.List(ctx, d.Metadata); err == nil {
		for _, bookie := range bookies {
			if bookie.Registration != nil {
				response.Gateways = append(response.Gateways, bookie.Registration.Address)
			}
		}
	}
	return response, nil
}
