package conf

import (
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/go-hclog"
)

func (d *draft) nodeSettings() []setting {
	n := &d.Node
	return []setting{
		fixed("node_name", "", orEmpty(bind(&n.Name, "name", parseNodeName), &n.Name), "The name in logs, in announcements and as a product's origin. Empty: a UUID that is kept in statedir."),
		fixed("statedir", "./nbspd-data", required(textValue(&n.StateDir, "path")), "The folder for the spool, its state, the lock and the control socket.").forSlave("./nbspslave-data"),
		fixed("feedmode", "1", intValue(&n.FeedMode, 0, 7), "The sum of the sources to use: 1 the broadcast, 2 masters, 4 the fifo. The inbox and insert work with any value.").forSlave("2"),
		live("log_level", "info", bind(&n.LogLevel, "trace, debug, info, warn or error", parseLevel), "The least important messages that are logged."),
		fixed("user", "", textValue(&n.User, "name"), "The user to become when started as root. Empty: no change."),
		fixed("group", "", wordsValue(&n.Groups, "names", ","), "The groups to take when started as root, the main one first. Empty: the user's."),
		fixed("umask", "022", modeValue(&n.Umask), "The permissions that new files and folders do not get."),
		fixed("pidfile", "", pathValue(&n.PIDFile), "A file to write the process id to. Empty: none."),
		fixed("pidfilemode", "0666", modeValue(&n.PIDFileMode), "The permissions of pidfile, less umask."),
	}
}

var nodeName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@-]*$`)

func parseNodeName(text string) (string, error) {
	if len(text) > 64 || !nodeName.MatchString(text) {
		return "", expected(text, "up to 64 letters, digits, dots, hyphens and underscores")
	}
	return text, nil
}

func parseLevel(text string) (hclog.Level, error) {
	level := hclog.LevelFromString(strings.Replace(strings.ToLower(text), "warning", "warn", 1))
	if level < hclog.Trace || level > hclog.Error {
		return level, expected(text, "trace, debug, info, warn or error")
	}
	return level, nil
}

func (d *draft) spoolSettings() []setting {
	s, db := &d.Spool, &d.memoryDB
	return []setting{
		live("feature(spooltype)", "1", intValue(&s.Type, 1, 3), "Where products are kept: 1 on disk; 2 in memory; 3 in memory, with positions and identities on disk."),
		live("spool_retention", "size", choiceValue(&s.Retention, RetainSize, RetainPercent, RetainTime), "Which of the next three limits bounds a spool on disk."),
		live("spool_max_size", "32GB", sizeValue(&s.MaxSize, humanize.MByte, humanize.EByte), "The room that the spool and its plain files may take."),
		live("spool_max_percent", "50", intValue(&s.MaxPercent, 1, 100), "The share of the disk that the spool and its plain files may take."),
		live("spool_max_age", "24h", timeValue(&s.MaxAge, 0, time.Millisecond, maxAge), "How long a product is kept, from its timestamp."),
		live("spool_memory_size", "256MB", sizeValue(&s.MemorySize, humanize.MByte, humanize.EByte), "The size of a spool in memory."),
		live("spool_retain_mode", "drop_old", choiceValue(&s.RetainMode, DropOld, DropNew), "What gives way when undelivered products fill the spool: the oldest, or new ones."),
		live("spool_min_free", "1GB", sizeValue(&s.MinFree, 0, humanize.EByte), "The room that is always left on the disk."),
		live("spool_check_interval_secs", "30", timeout(&s.CheckInterval, time.Second), "How often age and free space are checked."),
		live("spool_purge_on_overload", "0", boolValue(&s.PurgeOnOverload), "Whether a switch to memory purges a disk backlog that is growing, instead of draining it."),
		live("max_product_size", "256MB", sizeValue(&s.MaxProductSize, 1, humanize.GiByte), "The largest product that is accepted."),
		live("mspoolbdb_dbcache_mb", "180", intValue(&db.megabytes, 1, 1<<20), "Where one of these three is set and spool_memory_size is not, a spool in memory holds mspoolbdb_ndb times this many MiB, times mspoolbdb_maxsize_per128 / 128."),
		live("mspoolbdb_ndb", "4", intValue(&db.count, 1, 1<<10), "See mspoolbdb_dbcache_mb."),
		live("mspoolbdb_maxsize_per128", "96", intValue(&db.per128, 1, 128), "See mspoolbdb_dbcache_mb."),
	}
}

func (d *draft) fileSettings() []setting {
	f := &d.Files
	return []setting{
		fixed("spool_files", "auto", orWord(boolValue(&f.Enabled), &f.Enabled, "auto", false), "Whether each product is also written to spooldir/station/name. With auto, only if the spool is on disk."),
		fixed("spooldir", "$statedir/spool", required(pathValue(&f.Dir)), "The folder for plain product files."),
		live("spooldb_slots", "0", intValue(&d.Spool.MaxFiles, 0, math.MaxInt32), "The most plain files that are kept. 0: as many as the spool has products."),
		fixed("productmode", "0666", modeValue(&f.FileMode), "The permissions of a plain file, less umask."),
		fixed("subdirmode", "0777", modeValue(&f.DirMode), "The permissions of a station's folder, less umask."),
		fixed("spoolsavefmt", "0", boolValue(&f.StripCCB), "Whether the broadcast's 24-byte control block (CCB) is removed."),
		fixed("savezacceptpatt", acceptAll, acceptValue(&d.Accept.KeepCompressed), "The products that stay compressed if they were broadcast so. The others are inflated."),
	}
}

func (d *draft) httpSettings() []setting {
	h := &d.HTTP
	return []setting{
		fixed("feature(httpdserver)", "1", boolValue(&h.Enabled), "Whether to serve the status page, /metrics and /healthz."),
		fixed("httpd_listen", "127.0.0.1:8015", bind(&h.Listen, "host:port", parseListen), "Where to serve them. There is no login: whoever can connect can read every product.").forSlave("127.0.0.1:8016"),
		fixed("httpd_hosts", "", wordsValue(&h.Hosts, "names", ","), "Further host names under which a browser may ask for the page."),
		live("health_silence_secs", "120", timeValue(&h.Silence, time.Second, 0, maxAge), "How long the feed may be silent before /healthz turns red. 0: for ever."),
	}
}

// stockFilters are the programs that come with Nbsp, in its order.
var stockFilters = [...]string{
	"inventory", "rstfilter", "dafilter", "gribfilter", "metarfilter", "uafilter", "wsfilter",
	"gisfilter", "gpfilter", "ldmfilter", "nntpfilter", "msgfilter", "panfilter", "capfilter",
	"trackfilter", "spoolfilter", "nbspfilter", "arcfilter", "clusterfilter",
}

func (d *draft) filterSettings() []setting {
	f := &d.Filters
	settings := []setting{
		live("feature(filterserver)", "1", boolValue(&f.Enabled), "Whether filters run at all."),
		live("filterlist", "", wordsValue(&f.Programs, "commands", ":"), "Programs that get a line for each product. Where set, it replaces the features below."),
		live("devdir", "", pathValue(&f.DevDir), "A folder whose programs and fifos are filters too. Empty: none."),
		live("filter_timeout_secs", "60", timeout(&f.Timeout, time.Second), "How long a filter may leave a line unread before it is killed and started again."),
		live("filterdir", "/usr/local/libexec/nbsp", required(pathValue(&d.filterDir)), "Where Nbsp's own filters are installed. For each feature below, 1 runs the program of that name, and 2 its -manager."),
	}
	for i, name := range stockFilters {
		settings = append(settings, live("feature("+name+")", "0", intValue(&d.filterModes[i], 0, 2), "Runs Nbsp's "+name+"."))
	}
	return settings
}
