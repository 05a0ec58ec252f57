package conf

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/nbspd/internal/inifile"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

// folder returns a new folder with files given as path and text in turn.
func folder(t testing.TB, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		write(t, filepath.Join(dir, pair[0]), pair[1])
	}
	return dir
}

func mustLoad(t testing.TB, path string, sets ...string) *Settings {
	t.Helper()
	s, err := Load(Nbspd, path, sets)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v\nwant one with %s", err, want)
	}
}

func TestDefaults(t *testing.T) {
	master, slave := Default(Nbspd), Default(Nbspslave)
	same(t, "spool", master.Spool, Spool{
		Type: SpoolDisk, Retention: RetainSize, MaxSize: 32e9, MaxPercent: 50, MaxAge: 24 * time.Hour, MemorySize: 256e6,
		RetainMode: DropOld, MinFree: 1e9, CheckInterval: 30 * time.Second, MaxProductSize: 256e6,
	})
	same(t, "retry", master.Retry, Retry{500 * time.Millisecond, 2, 6, 10, time.Minute})
	same(t, "stall", master.Server.Timeouts.Stall(), 15*time.Second)
	same(t, "window", master.Server.Timeouts.Window(), time.Minute)
	same(t, "backlog", master.Server.MaxBacklog, NoLimit)
	same(t, "listen", master.Server.Listen(), ":2210")
	same(t, "silence", slave.Slave.Link.Silence(), 30*time.Second)
	same(t, "channels", fmt.Sprint(master.Broadcast.Channels[5:]), "[224.0.1.9:1209 224.0.1.10:1210 224.0.1.6:1206 224.0.1.8:1208 224.1.1.1:1201]")
	same(t, "what is off", []bool{master.Server.Enabled(), master.Discovery.Enabled, master.Filters.Programs != nil}, make([]bool, 3))
	same(t, "feedmode", []FeedMode{master.Node.FeedMode, slave.Node.FeedMode}, []FeedMode{FeedBroadcast, FeedMasters})
	same(t, "page", []string{master.HTTP.Listen, slave.HTTP.Listen}, []string{"127.0.0.1:8015", "127.0.0.1:8016"})
	if !strings.HasSuffix(slave.Files.Dir, "/nbspslave-data/spool") || !filepath.IsAbs(slave.Files.Dir) {
		t.Errorf("spooldir is %s", slave.Files.Dir)
	}
}

func TestEveryWayOfWritingGivesTheSameSettings(t *testing.T) {
	want := mustLoad(t, "", "feature(nbs1server)=1", "serverport=2211", "spool_max_size=2GB", "umask=027",
		"multicastip=224.0.1.1 224.0.1.9", "slave_match=awips=^tor;x#y").effect()
	for name, text := range map[string]string{
		"nbsp": "set feature(nbs1server) 1\nset serverport 2211\nset spool_max_size 2GB\nset umask 027\n" +
			"set multicastip {224.0.1.1 224.0.1.9}\nset slave_match {awips=^tor;x#y}\n",
		"tcl": "# comment\nset servertype 1; set base 2200 ;# and a comment\nset serverport [expr $base + 11]\n" +
			"set spool_max_size [expr {2 * 1000**3}]\nset umask \"027\"\nset multicastip [list 224.0.1.1 \\\n 224.0.1.9]\n" +
			"set slave_match \"awips=^tor;x#y\"",
		"ini": "; comment\nserverport = 2211 # port\nspool_max_size=2 GB\numask = 027\nmulticastip = 224.0.1.1, 224.0.1.9\n" +
			"slave_match = awips=^tor;x#y\n[feature]\nnbs1server = 1\n",
		"ini sections": "[Feature]\nNBS1Server = yes\n[nbspd]\nServerPort = \"2211\"\nspool_max_size=2gb\numask = 027\n" +
			"multicastport = 1201 1209\nslave_match = `awips=^tor;x#y`",
	} {
		for form, saved := range map[string]string{
			"clean": text, "BOM and CRLF": "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "blank lines and tabs": "\n\n\t" + text + "\n\t\n",
		} {
			same(t, name+", "+form, mustLoad(t, folder(t, mainFile, saved)).effect(), want)
		}
	}
}

func TestLaterSettingsWin(t *testing.T) {
	dir := folder(t,
		"features.conf", "set feature(nbs1server) 1\nset serverport 1\nset statedir /a",
		"nbspd.conf", "serverport = 2\nretry_count = 2\n",
		"defaults/nbspd.conf", "set serverport 3\nset retry_count [expr $retry_count + 1]",
		"site/features.conf", "set servertype 6",
		"site/nbspd.conf", "\n\nset serverport 4\nset log_level debug\nset dbcachemb 1\nset dbcachemb 2",
		"site/netfilter.conf", "set netfilter(dobody) 0; set netfilter(dosat) 1")
	s := mustLoad(t, dir, "log_level=warn")
	same(t, "values", []any{s.Server.Port, s.Retry.Count, s.Server.NBS1, s.Server.NBS2, s.Inbox.Dir}, []any{4, 3, false, true, "/a/inbox"})
	same(t, "origins", fmt.Sprint(s.Origin("serverport"), s.Origin("log_level"), s.Origin("umask")), dir+"/site/nbspd.conf:3 --set default")
	same(t, "ignored", s.Ignored, []string{"feature(emwinserver)", "dbcachemb", "netfilter(dosat)"})
	same(t, "rules", s.Netfilter, Netfilter{Enabled: true})
	wantError(t, s.Blame("serverport", errors.New("taken")), dir+"/site/nbspd.conf:3: serverport: taken")
}

func TestRulesAndActionsAreFound(t *testing.T) {
	const rules, rc = "[all]\nclients = *\n", "lappend cond 1\n"
	for _, c := range []struct {
		name, path string
		files      []string
		want       string
	}{
		{"site replaces", "", []string{"netfilter.conf", rules, "site/netfilter.conf", rules}, "site/netfilter.conf"},
		{"comments replace nothing", "", []string{"netfilter.conf", rules, "site/netfilter.conf", "# none"}, "netfilter.conf"},
		{"beside a file", "master.conf", []string{"master.conf", "", "nbspd.conf", "junk", "netfilter.conf", rules}, "netfilter.conf"},
		{"Nbsp's order", "", []string{
			"netfilterpost.rc", rc, "rc.d/net/b.rc", rc, "rc.d/net/a.rc", rc, "rc.d/net/a.rc~", rc, "rc.d/net/.#a.rc", rc,
			"netfilter.rc", rc, "defaults/netfilter.rc", rc, "site/netfilter.rc", rc, "netfilterpre.rc", rc,
		}, "netfilterpre.rc site/netfilter.rc rc.d/net/a.rc rc.d/net/b.rc netfilterpost.rc"},
		{"moved", "", []string{"netfilter.conf", "set netfilter(rc) own.rc", "site/own.rc", rc, "site/netfilter.rc", rc}, "site/own.rc"},
		{"switched off", "", []string{"nbspd.conf", "set netfilter_enable 0", "netfilter.conf", rules}, ""},
		{"actions", "", []string{"site/actions.conf", "[b]", "defaults/actions.conf", "#", "actions.conf", "[a]"}, "actions.conf site/actions.conf"},
	} {
		dir := folder(t, c.files...)
		s := mustLoad(t, filepath.Join(dir, c.path))
		same(t, c.name, strings.ReplaceAll(strings.Join(append(s.Netfilter.Files, s.ActionFiles...), " "), dir+"/", ""), c.want)
	}
}

func TestRulesThatCannotBeReadAreAnError(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("unmounted/netfilter.conf", filepath.Join(dir, rulesFile)); err != nil {
		t.Fatal(err)
	}
	_, err := Load(Nbspd, dir, nil)
	wantError(t, err, "netfilter.conf: no such file")
}

func TestBadFiles(t *testing.T) {
	for _, c := range [][2]string{
		{"\nset serverprot 1", `:2: unknown setting "serverprot"; did you mean serverport?`},
		{"set feature(nbs1sever) 1", "did you mean feature(nbs1server)?"},
		{"nbs1server = 1", "did you mean feature(nbs1server)?"},
		{"set zzzzzzzz 1", "nbspd -C lists the settings"},
		{"set serverport 1\nif {1} {set a 1}", `:2: unsupported command "if": only set, list and expr can be used; nbspctl import`},
		{"set acceptpatt [exec cat list]", `:1: unsupported command "exec"`},
		{"set serverport 1\nretry_count = 2", ":2: this file is in Nbsp's syntax; write set retry_count VALUE"},
		{"serverport = 1\nset retry_count 2", ":2: this file is in INI syntax"},
		{"[feature]\nserverport = 1", ":2: serverport does not belong under [feature]"},
		{"[features]\nnbs1server = 1", ":1: unknown section [features]"},
		{"set serverport 1 # port", ":1: write set NAME VALUE"},
		{"set ifname", ":1: write set NAME VALUE"},
		{"#\nset masterservers {\n1,a\n", ":2: this { is never closed"},
		{"set spooldir $top/spool", ":1: $top has no value"},
		{"set serverport [expr 1/0]", ":1: division by zero"},
		{"set spool_max_size [expr 2**70]", ":1: the result is out of range"},
		{"set a {[expr $a]}\nset serverport [expr $a]", ":2: substitutions are nested"},
		{"set a xxxxxxxx\n" + strings.Repeat("set a $a$a\n", 40), "the values come to more than"},
		{"serverport = 22l0\nserverport = 2210", `:1: serverport: "22l0" is not a port`},
		{"set feature(nbs1server) 2", "write 0 or 1"},
		{"set spooltype 4", "spooltype: \"4\" is not valid; write a whole number from 1 to 3"},
		{"set servertype 8", "from 0 to 7"},
		{"server_maxclients = 0", "from 1 to 2147483647, or -1"},
		{"spool_max_size = 32", "with a unit such as MB"},
		{"spool_max_size = 1,5GB", "write a size"},
		{"spool_max_age = 24", "with its unit"},
		{"spool_max_age = -1h", "with its unit"},
		{"client_write_timeout_ms = 0", "a time from 1ms to 24h"},
		{"client_write_timeout_ms = NaN", "a time from 1ms to 24h"},
		{"retry_multiplier = 0.5", "from 1 to 100"},
		{"spool_retention = age", "size, percent or time"},
		{"umask = 22", "with a leading 0"},
		{"log_level = loud", "trace, debug, info, warn or error"},
		{"statedir =", "it cannot be empty"},
		{"node_name = a b", "letters, digits"},
		{"servername = host:2210", "the port in serverport"},
		{"httpd_listen = 8015", "a host and a port"},
		{"discovery_group = 10.0.0.1", "a multicast address"},
		{"slave_start = soon", "oldest, now, latest or an age"},
		{"clientoptions = a,1,2,3,4,5,b,1", "one client in each entry"},
		{"masterservers = 4,host", "write 1,HOST for NBS1"},
		{"masterservers = a a:2210", "nbs://a:2210 is there twice"},
		{"feedmode = 2\nmasterservers = auto", ":2: masterservers: auto needs discovery"},
		{"forwardto = 1,a", "cannot forward to 1,a,2210"},
		{"multicastip = 224.0.1.1 224.0.1.2\nmulticastport = 1 2 3", ":2: multicastport: 3 ports for the 2 addresses"},
		{"multicastip = 224.0.1.1 224.9.9.9", "224.9.9.9 has no usual port"},
		{"multicastip = 224.0.1.1 224.0.1.1", "is there twice"},
		{"spooltype = 2\nfeature(nbs2server) = 1", ":2: feature(nbs2server): NBS2 sends the paths of plain files"},
		{"statedir = /data/nbspd\ninboxdir = /data", ":2: inboxdir: the inbox would take and remove"},
		{"tls_cert = a.pem", "set tls_key"},
		{"tls_client_auth = required", "set tls_cert, tls_key and tls_ca"},
		{"set netfilter(prerc) gone.rc", ":1: netfilter(prerc): there is no such file"},
		{"\xff\xfes\x00e\x00t\x00", "save it as UTF-8"},
	} {
		dir := folder(t, mainFile, c[0])
		_, err := Load(Nbspd, dir, nil)
		wantError(t, err, c[1])
		if fault, ok := errors.AsType[*inifile.Error](err); !ok || fault.File != filepath.Join(dir, mainFile) || fault.Line == 0 {
			t.Errorf("%q: no file and line in %v", c[0], err)
		}
	}
	_, err := Load(Nbspd, "", []string{"serverport"})
	wantError(t, err, "write --set NAME=VALUE")
	_, err = Load(Nbspd, filepath.Join(t.TempDir(), "absent"), nil)
	wantError(t, err, "give -c a configuration file or folder")
}

func TestSettingsThatFollowFromOthers(t *testing.T) {
	channels := func(sets ...string) string { return fmt.Sprint(mustLoad(t, "", sets...).Broadcast.Channels) }
	same(t, "usual port", channels("multicastip=224.0.1.10 224.1.1.1"), "[224.0.1.10:1210 224.1.1.1:1201]")
	same(t, "usual group", channels("multicastport=1203 1201"), "[224.0.1.3:1203 224.0.1.1:1201]")
	same(t, "one address", channels("multicastip=::1", "multicastport=5 6"), "[[::1]:5 [::1]:6]")

	files := func(sets ...string) bool { return mustLoad(t, "", sets...).Files.Enabled }
	same(t, "plain files", []bool{files(), files("spooltype=3"), files("spooltype=2", "spool_files=1"), files("spool_files=0")}, []bool{true, false, true, false})
	same(t, "Nbsp's memory size", mustLoad(t, "", "mspoolbdb_dbcache_mb=60").Spool.MemorySize, 180<<20)
	same(t, "our memory size", mustLoad(t, "", "mspoolbdb_ndb=2", "spool_memory_size=5MB").Spool.MemorySize, 5e6)

	features := []string{"filterdir=/f", "feature(dafilter)=2", "feature(inventory)=1"}
	same(t, "features", mustLoad(t, "", features...).Filters.Programs, []string{"/f/inventory", "/f/dafilter-manager"})
	same(t, "filterlist", mustLoad(t, "", append(features, "filterlist=/a:/b\t/c")...).Filters.Programs, []string{"/a", "/b", "/c"})

	s := mustLoad(t, "", "acceptpatt=", "connect_failure_threshold=Infinity", "masterservers=a")
	if s.Accept.Input == nil || *s.Accept.Input != "" || s.Accept.Server != nil {
		t.Errorf("an empty list must differ from none: %+v", s.Accept)
	}
	same(t, "no blacklist", s.Retry.FailureThreshold, 0)
	same(t, "masters without feedmode 2", s.Slave.Masters, nil)
	same(t, "warnings", s.Warnings, []string{"--set: masterservers: it has no effect; add 2 to feedmode"})
}

func TestClientOptions(t *testing.T) {
	server := mustLoad(t, "", "client_reconnect_wait_sleep_retry=9",
		"clientoptions=10.0.0.20,2000,3,4,5,10000\n A.example,x,,0,-1 | b.example:700 ::1, 1, 1, 1, 1").Server
	general := Timeouts{5 * time.Second, 2, 10 * time.Second, 9}
	for _, c := range []struct {
		addr, name string
		want       Timeouts
	}{
		{"::ffff:10.0.0.20", "", Timeouts{2 * time.Second, 3, 4 * time.Second, 5}},
		{"10.0.0.2", "", general},
		{"10.0.0.3", "a.example", general},
		{"10.0.0.3", "B.example.", Timeouts{700 * time.Millisecond, 2, 10 * time.Second, 9}},
		{"::1", "", Timeouts{time.Millisecond, 1, time.Second, 1}},
	} {
		same(t, c.addr+" "+c.name, server.TimeoutsFor(netip.MustParseAddr(c.addr), c.name), c.want)
	}
}

func TestPrintCanBeLoadedAgain(t *testing.T) {
	s := mustLoad(t, folder(t, mainFile, "set feedmode 3\nset masterservers {\n 1,a,,30\n b\n}\nset slave_match {body=\"a # b\" key=x}\n"+
		"set acceptpatt {}\nset slave_express {key=a ; b}\nset mspoolbdb_ndb 1\nset multicastport 1203"))
	var printed strings.Builder
	if err := s.Print(&printed); err != nil {
		t.Fatal(err)
	}
	same(t, printed.String(), mustLoad(t, folder(t, mainFile, printed.String())).effect(), s.effect())
}

func TestNeedsRestart(t *testing.T) {
	old := mustLoad(t, "", "udprcvsize=1MB", "acceptpatt=a")
	same(t, "live", NeedsRestart(old, mustLoad(t, "", "udprcvsize=1000000", "acceptpatt=a", "spooltype=2", "log_level=debug",
		"masterservers=a", "clientoptions=a,1", "spool_retention=time", "client_write_timeout_ms=1")), nil)
	same(t, "fixed", NeedsRestart(old, mustLoad(t, "", "udprcvsize=1MB", "serverport=1")), []string{"serverport", "acceptpatt"})
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"set a 1; set serverport [expr {$a + 2}]", "set clientoptions {a,1,2 b:3}", "[feature]\nnbs1server = 1",
		"masterservers = 1,a,,2 nats://u:p@b?group=c auto:x", "spool_max_age = 1d2h", "multicastport = 1 2",
	} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), mainFile)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Load(Nbspd, write(t, path, text), nil)
		if _, placed := errors.AsType[*inifile.Error](err); err != nil && !placed {
			t.Fatalf("an error with no place: %v", err)
		}
		if err == nil && (s.Server.Timeouts.Stall() <= 0 || s.Server.Timeouts.Window() < 0 || len(s.Broadcast.Channels) == 0) {
			t.Fatalf("unusable settings: %+v", s)
		}
	})
}
