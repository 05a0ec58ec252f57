package conf

import (
	"net/netip"
)

// A setting is a row of the table. To add one, add its field to Settings and a
// line to its topic in one of the table_*.go files, and run go generate.
type setting struct {
	name     string
	def      string // may use another setting, as in $statedir/spool
	slaveDef string // nbspslave's default, where it differs
	live     bool   // whether a reload applies it
	help     string
	value
}

// live declares a setting that a reload applies.
func live(name, def string, v value, help string) setting {
	return setting{name: name, def: def, live: true, help: help, value: v}
}

// fixed declares a setting that needs a restart.
func fixed(name, def string, v value, help string) setting {
	return setting{name: name, def: def, help: help, value: v}
}

func (s setting) forSlave(def string) setting {
	s.slaveDef = def
	return s
}

func (s setting) defaultFor(program Program) string {
	if program == Nbspslave && s.slaveDef != "" {
		return s.slaveDef
	}
	return s.def
}

type topic struct {
	title    string
	settings []setting
}

// table returns every setting, bound to the fields of d. Values are parsed in
// this order, so a setting's parser can use those above it.
func (d *draft) table() []topic {
	return []topic{
		{"The node", d.nodeSettings()},
		{"The spool", d.spoolSettings()},
		{"Plain files", d.fileSettings()},
		{"The broadcast", d.broadcastSettings()},
		{"The inbox and the fifo", d.localSettings()},
		{"The server", d.serverSettings()},
		{"Rules and accept patterns", d.ruleSettings()},
		{"Back-off and blacklist", d.retrySettings()},
		{"Masters", d.slaveSettings()},
		{"Discovery", d.discoverySettings()},
		{"TLS", d.tlsSettings()},
		{"Filters", d.filterSettings()},
		{"The status page", d.httpSettings()},
	}
}

// A draft is a Settings with the values that only count in combination.
type draft struct {
	*Settings
	memoryDB       struct{ megabytes, count, per128 int }
	groups         []netip.Addr
	ports          []int
	masterPort     int
	discoveryGroup netip.Addr
	discoveryPort  int
	filterDir      string
	filterModes    [len(stockFilters)]int
	rules          ruleFiles
}
