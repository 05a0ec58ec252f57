// Package manual writes a program's man pages and shell completions from its
// command line's definition. A program that is built with the tag "manual"
// does that in place of its job, which keeps the generators out of releases.
package manual

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

// Main writes the files of root under the folder that the program's one
// argument names, laid out as in /usr/share, and exits.
func Main(root *cobra.Command, section string) {
	if len(os.Args) != 2 {
		log.Fatal("name the folder to write to")
	}
	if err := write(root, section, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func write(root *cobra.Command, section, share string) error {
	man := filepath.Join(share, "man", "man"+section)
	bash := filepath.Join(share, "bash-completion", "completions")
	zsh := filepath.Join(share, "zsh", "site-functions")
	fish := filepath.Join(share, "fish", "vendor_completions.d")
	for _, dir := range []string{man, bash, zsh, fish} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	root.InitDefaultVersionFlag()
	return errors.Join(
		writePages(root, section, man),
		root.GenBashCompletionFileV2(filepath.Join(bash, root.Name()), true),
		root.GenZshCompletionFile(filepath.Join(zsh, "_"+root.Name())),
		root.GenFishCompletionFile(filepath.Join(fish, root.Name()+".fish"), true),
	)
}
