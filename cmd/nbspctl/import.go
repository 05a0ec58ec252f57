package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/node"
)

func importCommand() *cobra.Command {
	var tree conf.NbspTree
	var output string
	cmd := &cobra.Command{
		Use:   "import DIR",
		Short: "Convert a configuration of Nbsp into plain files",
		Long: "Have tclsh evaluate a whole configuration tree of Nbsp, which runs whatever its files say,\n" +
			"and write plain files that hold only what differs from nbspd's defaults.",
		Example: "  nbspctl import /usr/local/etc/nbsp --output nbspd-conf\n  nbspd -C -c nbspd-conf",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if entries, _ := os.ReadDir(output); len(entries) > 0 {
				return fmt.Errorf("%s is not empty; name a new folder with --output", output)
			}
			tree.Path = args[0]
			imported, err := tree.Import(cmd.Context())
			if err != nil {
				return err
			}
			told, err := writeImported(output, imported)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), told); err != nil {
				return err
			}
			if _, err := node.Check(func() (*conf.Settings, error) { return conf.Load(conf.Nbspd, output, nil) }); err != nil {
				return fmt.Errorf("the files are written, but nbspd will not start until this is mended:\n%w", err)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&output, "output", "o", "nbspd-conf", "the `folder` to write, which must be new or empty")
	flags.StringVar(&tree.Libexec, "libexec", "/usr/local/libexec/nbsp", "the `folder` of Nbsp's features.init")
	flags.StringVar(&tree.Tclsh, "tclsh", "tclsh", "the Tcl shell to run")
	return cmd
}

// writeImported returns what to tell the user.
func writeImported(dir string, imported *conf.Imported) (string, error) {
	var told strings.Builder
	for _, name := range slices.Sorted(maps.Keys(imported.Files)) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(imported.Files[name]), 0o644); err != nil {
			return "", err
		}
		fmt.Fprintln(&told, "wrote", path)
	}
	for _, note := range imported.Notes {
		fmt.Fprintln(&told, "note:", note)
	}
	return told.String(), nil
}
