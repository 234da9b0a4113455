// Command log writes a write-ahead log, takes it over as a successor would, and
// replays it. It needs a server, such as `bookie standalone`.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
	"os"
	"time"

	"github.com/daybook-storage/daybook/tier1"
)

func main() {
	server := flag.String("server", "127.0.0.1:4181", "`address` of a Daybook server")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, *server, log.New(os.Stdout, "", 0))
	if cancel(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server string, out *log.Logger) error {
	client, err := tier1.Dial(ctx, []string{server}, tier1.Options{})
	if err != nil {
		return err
	}
	defer client.Close()

	name := "example/" + rand.Text()
	first, err := client.Open(ctx, name, tier1.OpenOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = first.Close(ctx) }()
	for _, record := range []string{"open account", "deposit 10", "withdraw 3"} {
		if err := first.AppendAsync(ctx, []byte(record), nil); err != nil {
			return err
		}
	}
	if err := first.Flush(ctx); err != nil {
		return err
	}
	// A stream system does this once the record has reached long-term storage.
	if err := first.Truncate(ctx, 1); err != nil {
		return err
	}

	successor, err := client.Open(ctx, name, tier1.OpenOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = successor.Close(ctx) }()
	_, err = first.Append(ctx, []byte("too late"))
	out.Println("The first owner is fenced:", errors.Is(err, tier1.ErrNotOwner))

	for record, err := range client.Read(ctx, name, 0) {
		if err != nil {
			return err
		}
		out.Printf("%d: %s", record.Address, record.Data)
	}
	return client.Delete(ctx, name)
}
