package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man DIR",
		Short:   "Write the manual pages to a directory",
		Long:    "Man writes a manual page for each command, from the same text as --help.",
		Example: "  sudo goipoib man /usr/local/share/man/man8",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			prepareForPages(cmd.Root())
			header := &doc.GenManHeader{Section: "8", Source: "goipoib " + currentBuild().Version, Manual: "System Administration"}
			return doc.GenManTree(cmd.Root(), header, args[0])
		},
	}
}

// prepareForPages protects help text from the page generator, which reads it as Markdown, and which shows
// a flag's default value where --help shows its placeholder.
func prepareForPages(cmd *cobra.Command) {
	cmd.Long = strings.NewReplacer("_", `\_`, "<", `\<`, "*", `\*`).Replace(cmd.Long)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if placeholder, usage := pflag.UnquoteUsage(flag); placeholder != "" && (flag.DefValue == "" || flag.DefValue == "0") {
			flag.DefValue, flag.Usage = placeholder, usage
		}
	})
	for _, child := range cmd.Commands() {
		prepareForPages(child)
	}
}
