//go:build linux

// Command driver is the benchmark's client for Daybook, NATS JetStream and Kafka's protocol. It reads orders
// (see package order) from standard input, and prints a measurement for each. It is also the client and the
// server of package floor.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"runtime/debug"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/floor"
	"github.com/daybook-storage/daybook/bench/order"
)

type system interface {
	do(context.Context, order.Order) (*adminv1.Measurement, error)
}

func main() {
	// The Java driver has a heap of 512 MiB, so let this one trade memory for fewer collections too.
	debug.SetGCPercent(400)
	if err := serve(context.Background(), os.Args[1:]); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, args []string) (err error) {
	var s system
	switch {
	case len(args) == 4 && args[0] == "daybook":
		s, err = dialDaybook(ctx, args[1], args[2], args[3] == "1")
	case len(args) > 1 && args[0] == "jetstream":
		s, err = dialJetStream(args[1:])
	case len(args) > 3 && args[0] == "kafka":
		s, err = dialKafka(args[1], args[2], args[3], args[4:])
	case len(args) > 1 && args[0] == "floor":
		var client *floor.Client
		client, err = floor.Dial(args[1:])
		s = floorClient{client}
	case len(args) > 2 && args[0] == "floor-server":
		err = floor.Serve(ctx, args[1], args[2], args[3:], func() { log.Print("serving") })
	default:
		err = errors.New("usage: driver daybook ZOOKEEPER_URL GATEWAY BOOKIES | driver jetstream URL URL URL | driver kafka BROKER COPIES BATCH_BYTES [SETTING=VALUE...]" +
			" | driver floor ADDRESS... | driver floor-server ADDRESS DIR [PEER...]")
	}
	for orders, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); err == nil; {
		var next order.Order
		var result *adminv1.Measurement
		if err = orders.Decode(&next); err != nil {
			break
		}
		if result, err = s.do(ctx, next); err == nil {
			err = results.Encode(result)
		}
	}
	return err
}
