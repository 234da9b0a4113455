// Command failover stores a file in a replicated segment, kills a bookie, takes
// the segment over and reads it back. It brings its own cluster.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/daybook-storage/daybook/internal/node/democluster"
	"github.com/daybook-storage/daybook/tier2"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	// This takes the place of ZooKeeper and three `bookie serve` processes. Your program needs none of it.
	cluster, err := democluster.Start(ctx, 3)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	fmt.Println("Started three bookies:", cluster.Addresses)

	file := make([]byte, 16<<20)
	if _, err := rand.Read(file); err != nil {
		return err
	}
	first, err := tier2.Dial(ctx, cluster.Addresses[:1], tier2.Options{})
	if err != nil {
		return err
	}
	defer first.Close()
	handle, err := first.Create(ctx, "story", tier2.CreateOptions{})
	if err != nil {
		return err
	}
	if err := store(ctx, first, handle, file, func() { cluster.Kill(0) }); err != nil {
		return err
	}

	second, err := tier2.Dial(ctx, cluster.Addresses, tier2.Options{})
	if err != nil {
		return err
	}
	defer second.Close()
	owner, err := second.OpenWrite(ctx, "story", tier2.NextEpoch)
	if err != nil {
		return err
	}
	fmt.Println("A second client took the segment over, at epoch", owner.Epoch)
	if _, err = first.Append(ctx, handle, []byte("too late")); !errors.Is(err, tier2.ErrNotOwner) {
		return errors.Join(errors.New("the first client was not fenced"), err)
	}
	fmt.Println("The first client is fenced:", err)

	stored, err := io.ReadAll(second.NewReader(ctx, owner))
	if err != nil {
		return err
	}
	if !bytes.Equal(stored, file) {
		return errors.New("the segment differs from the file")
	}
	fmt.Printf("Read back %d bytes, identical to the file\n", len(stored))
	return nil
}

// store streams file into a segment, and calls kill halfway with writes in flight.
func store(ctx context.Context, client *tier2.Client, handle tier2.Handle, file []byte, kill func()) error {
	writer, source := client.NewWriter(ctx, handle), bytes.NewReader(file)
	if _, err := io.CopyN(writer, source, source.Size()/4); err != nil {
		return err
	}
	if err := writer.Flush(); err != nil {
		return err
	}
	if _, err := io.CopyN(writer, source, source.Size()/4); err != nil {
		return err
	}
	kill()
	fmt.Printf("Killed the bookie that the client was talking to, with %d of %d bytes acknowledged\n", writer.Acknowledged(), len(file))
	if _, err := io.Copy(writer, source); err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	fmt.Printf("The client moved to another and stored all %d bytes\n", writer.Acknowledged())
	return nil
}
