// Command segments commits a transaction to a segment, the way a stream system
// does, and reads the result. It needs a server, such as `bookie standalone`.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"io"
	"log"
	"os"
	"time"

	"github.com/daybook-storage/daybook/tier2"
)

func main() {
	server := flag.String("server", "127.0.0.1:4181", "address of any server")
	flag.Parse()
	if err := run(*server, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(server string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := tier2.Dial(ctx, []string{server}, tier2.Options{})
	if err != nil {
		return err
	}
	defer client.Close()

	name := "example/" + rand.Text()
	events, err := create(ctx, client, name, "obsolete\nfirst event\n")
	if err != nil {
		return err
	}
	transaction, err := create(ctx, client, name+"#transaction", "second event\nthird event\n")
	if err != nil {
		return err
	}
	if err := client.Seal(ctx, transaction); err != nil {
		return err
	}
	// Readers see all of the transaction or none of it, and nothing is copied.
	if err := client.Concat(ctx, events, transaction); err != nil {
		return err
	}
	start := int64(len("obsolete\n"))
	if err := client.Truncate(ctx, events, start); err != nil {
		return err
	}
	// Without the seal, a follower would wait at the end for more.
	if err := client.Seal(ctx, events); err != nil {
		return err
	}
	for data, err := range client.Follow(ctx, events, start) {
		if err == nil {
			_, err = out.Write(data)
		}
		if err != nil {
			return err
		}
	}
	return client.Delete(ctx, events)
}

func create(ctx context.Context, client *tier2.Client, name, data string) (tier2.Handle, error) {
	handle, err := client.Create(ctx, name, tier2.CreateOptions{})
	if err == nil {
		_, err = client.Append(ctx, handle, []byte(data))
	}
	return handle, err
}
