package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
)

// addJSONFlag gives cmd the --json flag that show obeys.
func addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("json", false, "print JSON for scripts")
}

func wantsJSON(cmd *cobra.Command) bool {
	asJSON, _ := cmd.Flags().GetBool("json")
	return asJSON
}

// show prints value as JSON if that was asked for, and otherwise the table that fill makes.
func show(cmd *cobra.Command, value any, fill func(*table)) error {
	if wantsJSON(cmd) {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	t := newTable(cmd.OutOrStdout())
	fill(t)
	return t.flush()
}

// table aligns rows in columns. An empty row ends a section, and the next is aligned by itself.
type table struct {
	writer *tabwriter.Writer
}

func newTable(w io.Writer) *table { return &table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t *table) row(cells ...any) {
	texts := convert(cells, func(cell any) string { return printable(fmt.Sprint(cell)) })
	fmt.Fprintln(t.writer, strings.Join(texts, "\t"))
}

func (t *table) flush() error { return t.writer.Flush() }

// printable keeps text from files, devices and peers from controlling the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// listOr joins items with commas, and returns none if there are none.
func listOr[T any](items []T, none string) string {
	if len(items) == 0 {
		return none
	}
	return strings.Join(convert(items, func(item T) string { return fmt.Sprint(item) }), ", ")
}

// convert never returns nil, which JSON would write as null.
func convert[From, To any](items []From, f func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = f(item)
	}
	return converted
}

func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
