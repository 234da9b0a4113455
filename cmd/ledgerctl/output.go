package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
)

// row is one line of a table, with a value for each column.
type row []any

// show prints value as JSON if --json is set, and otherwise prints rows as a table.
func (a *app) show(value any, rows ...row) error {
	if a.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			texts[i] = cli.Printable(fmt.Sprint(cell))
		}
		if _, err := fmt.Fprintln(table, strings.Join(texts, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// showSuccess ends a command that has nothing to report but its success. It returns err if that is not nil.
// Otherwise it prints nothing, or with --json the name and any epoch other than 0.
func (a *app) showSuccess(name string, epoch int64, err error) error {
	if err != nil {
		return err
	}
	return a.show(struct {
		Name  string `json:"name"`
		Epoch int64  `json:"epoch,omitempty"`
	}{name, epoch})
}

// lines writes users' data to standard output, one value on each line. On a terminal it escapes control
// characters, and elsewhere it leaves the data as it is.
type lines struct {
	*bufio.Writer
	escape bool
}

func newLines() lines { return lines{bufio.NewWriterSize(os.Stdout, 64<<10), isTerminal(os.Stdout)} }

// write buffers one line. Flush reports any error.
func (l lines) write(data []byte) {
	if l.escape {
		data = []byte(cli.Printable(string(data)))
	}
	_, _ = l.Write(data)
	_ = l.WriteByte('\n')
}

// text is bytes that a user has stored. In JSON it is a string if it is valid UTF-8, and otherwise {"base64":
// "..."}.
type text []byte

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.Valid(t) {
		return json.Marshal(string(t))
	}
	return json.Marshal(map[string][]byte{"base64": t})
}

func textValues(values map[string][]byte) map[string]text {
	converted := map[string]text{}
	for key, value := range values {
		converted[key] = value
	}
	return converted
}

// orUnknown returns n for display, or "unknown" if n is negative.
func orUnknown(n int64) any {
	if n < 0 {
		return "unknown"
	}
	return n
}

func byteCount(n int64) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d bytes", n)
	}
	return fmt.Sprintf("%d bytes (%s)", n, humanize.IBytes(uint64(n)))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

type quorumJSON struct {
	Ensemble int `json:"ensemble"`
	Write    int `json:"write"`
	Ack      int `json:"ack"`
}

func (q quorumJSON) String() string { return fencing.Quorum(q).String() }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// newProgress returns a progress bar, for a total that is -1 if unknown. The bar draws only if standard error
// is a terminal. data is the file that the command reads or writes, or nil; if that is a terminal too, the bar
// stays silent so as not to garble the data.
func newProgress(verb string, total int64, data *os.File) *progressbar.ProgressBar {
	if !isTerminal(os.Stderr) || isTerminal(data) || total == 0 {
		return progressbar.DefaultBytesSilent(-1)
	}
	return progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(verb),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionShowTotalBytes(true), progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond))
}
