package conf

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// combine works out and checks what depends on several settings.
func (d *draft) combine() error {
	d.Discovery.Group = netip.AddrPortFrom(d.discoveryGroup, uint16(d.discoveryPort))
	d.combineFilters()
	for _, step := range []func() error{d.combineSpool, d.combineChannels, d.combineMasters, d.checkFolders, d.checkTLS} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) combineFilters() {
	if d.isSet("filterlist") {
		return
	}
	for i, mode := range d.filterModes {
		program := filepath.Join(d.filterDir, stockFilters[i])
		if mode == 2 {
			program += "-manager"
		}
		if mode != 0 {
			d.Filters.Programs = append(d.Filters.Programs, program)
		}
	}
}

func (d *draft) combineSpool() error {
	if strings.EqualFold(d.entry("spool_files").text, "auto") {
		d.Files.Enabled = !d.Spool.Type.InMemory()
	}
	if d.Server.NBS2 && !d.Files.Enabled {
		return d.Blame("feature(nbs2server)", errors.New("NBS2 sends the paths of plain files, and none are written; set spool_files to 1, or serve NBS1"))
	}
	for _, name := range []string{"mspoolbdb_dbcache_mb", "mspoolbdb_ndb", "mspoolbdb_maxsize_per128"} {
		if db := d.memoryDB; d.isSet(name) && !d.isSet("spool_memory_size") {
			d.Spool.MemorySize = max(int64(db.megabytes)*int64(db.count)*int64(db.per128)*humanize.MiByte/128, humanize.MByte)
			d.derive("spool_memory_size", strconv.FormatInt(d.Spool.MemorySize, 10), name)
		}
	}
	return nil
}

// derive records the value that a setting took from another.
func (d *draft) derive(name, text, from string) {
	entry := d.entry(name)
	entry.text, entry.origin = text, d.Origin(from)
}

// combineChannels pairs groups with ports.
func (d *draft) combineChannels() error {
	groups, ports := d.groups, d.ports
	switch hasGroups, hasPorts := d.isSet("multicastip"), d.isSet("multicastport"); {
	case hasGroups && !hasPorts:
		ports = nil
		for _, group := range groups {
			i := slices.Index(strings.Fields(defaultGroups), group.String())
			if i < 0 && len(groups) > 1 {
				return d.Blame("multicastip", fmt.Errorf("%s has no usual port; set multicastport too", group))
			}
			ports = append(ports, d.ports[max(i, 0)])
		}
		d.derive("multicastport", strings.Trim(fmt.Sprint(ports), "[]"), "multicastip")
	case hasPorts && !hasGroups && len(ports) <= len(groups):
		groups = nil
		for n, port := range ports {
			i := slices.Index(strings.Fields(defaultPorts), strconv.Itoa(port))
			if i < 0 || slices.Index(ports, port) < n {
				i = n
			}
			groups = append(groups, d.groups[i])
		}
		d.derive("multicastip", strings.Trim(fmt.Sprint(groups), "[]"), "multicastport")
	}
	blamed := "multicastport"
	if !d.isSet(blamed) {
		blamed = "multicastip"
	}
	count := max(len(groups), len(ports))
	switch {
	case len(groups) != len(ports) && min(len(groups), len(ports)) != 1:
		return d.Blame(blamed, fmt.Errorf("%d ports for the %d addresses of multicastip; give one for each", len(ports), len(groups)))
	case count > maxChannels:
		return d.Blame(blamed, fmt.Errorf("%d channels; give at most %d", count, maxChannels))
	}
	for i := range count {
		channel := netip.AddrPortFrom(groups[i%len(groups)], uint16(ports[i%len(ports)]))
		if channel.Port() != 0 && slices.Contains(d.Broadcast.Channels, channel) {
			return d.Blame(blamed, fmt.Errorf("channel %s is there twice; remove one", channel))
		}
		d.Broadcast.Channels = append(d.Broadcast.Channels, channel)
	}
	return nil
}

// maxChannels is bounded by the byte that carries a product's channel.
const maxChannels = 128

func (d *draft) combineMasters() error {
	masters, fed := d.Slave.Masters, d.Node.FeedMode.Has(FeedMasters)
	seen := map[string]bool{}
	for _, master := range masters {
		if seen[master.String()] {
			return d.Blame("masterservers", fmt.Errorf("%s is there twice; remove one", master))
		}
		seen[master.String()] = true
		if fed && master.Kind == Auto && !d.Discovery.Enabled {
			return d.Blame("masterservers", fmt.Errorf("%s needs discovery; set feature(discovery) to 1", master))
		}
	}
	switch {
	case !fed && masters != nil:
		d.Slave.Masters = nil
		d.warn("masterservers", "it has no effect; add 2 to feedmode")
	case fed && masters == nil && d.Server.Publishers == "":
		d.warn("feedmode", "there is no master to feed from; name one on the command line or in masterservers")
	}
	return nil
}

func (d *draft) warn(name, text string) {
	d.Warnings = append(d.Warnings, d.Blame(name, errors.New(text)).Error())
}

// checkFolders keeps the inbox, which removes what it finds, away from the
// node's own files.
func (d *draft) checkFolders() error {
	state, err := filepath.Abs(d.Node.StateDir)
	if err != nil {
		return d.Blame("statedir", err)
	}
	inbox := d.Inbox.Dir
	for _, own := range []string{d.Files.Dir, filepath.Join(state, "log"), filepath.Join(state, "db")} {
		if inside(inbox, own) || own != d.Files.Dir && inside(own, inbox) {
			return d.Blame("inboxdir", fmt.Errorf("the inbox would take and remove the files in %s; give it a folder of its own", own))
		}
	}
	return nil
}

func inside(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
