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

// Discover returns the cluster's id and the addresses of the registered servers. If the metadata store does
// not answer within a second, it returns the id alone and no error: the client should still connect, since
// this gateway can serve appends without the metadata store.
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
