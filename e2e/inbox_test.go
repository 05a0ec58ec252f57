package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func writeUpload(t *testing.T, path, body string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(t, os.WriteFile(path, []byte(body), 0o644))
}

func runAsNobody(t *testing.T, n *rig.Node) {
	need.Root(t)
	rig.Must(t, os.Chmod(filepath.Dir(n.StateDir), 0o755))
	n.Set("user=nobody")
}

func waitTaken(n *rig.Node, count int) report.Node {
	return n.WaitStatus(fmt.Sprint(count, " files to be taken"), func(s report.Node) bool { return s.Inbox.Taken >= uint64(count) })
}

// expectUploads checks the names and bodies of a node's products, which have no headings.
func expectUploads(t *testing.T, n *rig.Node, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for path := range n.WaitFiles(len(want)) {
		body, err := os.ReadFile(n.Path("spool", path))
		rig.Must(t, err)
		_, name, _ := strings.Cut(path, "_")
		got[name] += string(body)
	}
	if stored := n.Status().Spool.Stored; !maps.Equal(got, want) || stored != uint64(len(want)) {
		t.Errorf("stored %d products: %q, want %q", stored, got, want)
	}
}

func TestInboxRealProductsReachASlave(t *testing.T) {
	t.Parallel()
	products := os.DirFS(need.Data(t, "products"))
	master := rig.Master(t)
	slave := rig.Slave(t, master.Address())
	rig.Must(t, os.CopyFS(master.Path("inbox"), products))

	// A bulletin that is there twice, in two wrappings, may arrive in either.
	files, copies := 0, map[feed.ID][]string{}
	rig.Must(t, fs.WalkDir(products, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		body, err := fs.ReadFile(products, name)
		files, copies[feed.Identify(body)] = files+1, append(copies[feed.Identify(body)], rig.Sum(body))
		return err
	}))
	s := waitTaken(master, files)
	if s.Spool.Stored != uint64(len(copies)) || s.Spool.Duplicates != uint64(files-len(copies)) {
		t.Errorf("the spool is %+v, after %d files with %d bulletins", s.Spool, files, len(copies))
	}
	for path, sum := range slave.WaitFiles(len(copies)) {
		body, err := os.ReadFile(slave.Path("spool", path))
		rig.Must(t, err)
		p := feed.New(body, "")
		if !slices.Contains(copies[p.ID], sum) || !p.Heading.IsZero() && p.Path() != path {
			t.Errorf("%s is not a file that was dropped, or should be %s", path, p.Path())
		}
		delete(copies, p.ID)
	}
	if left := rig.FileNames(t, master.Path("inbox")); len(left) != 0 {
		t.Errorf("the inbox still has %v", left)
	}
	expectListedHeadings(t, slave, int(s.Spool.Stored))
}

// expectListedHeadings compares the headings that a node gives with those in products.tsv.
func expectListedHeadings(t *testing.T, n *rig.Node, count int) {
	table, err := os.ReadFile(need.Data(t, "products.tsv"))
	rig.Must(t, err)
	listed := map[string]string{}
	for line := range strings.Lines(string(table)) {
		row := strings.Split(line, "\t")
		listed[row[2]] = row[5] + " " + row[6]
		if awips := strings.Trim(row[7], `" `); awips != "" {
			listed[row[2]] += " /p" + awips
		}
	}
	sums := rig.Files(t, n.Path("spool"))
	for line := range strings.Lines(n.Ctl("tail", "--json", "--from", "oldest", "--count", strconv.Itoa(count))) {
		var p struct {
			Seq               int
			ID, Station, Name string
		}
		rig.Must(t, json.Unmarshal([]byte(line), &p))
		path := strings.ToLower(p.Station) + "/" + p.Name
		if p.Station == "" { // its id is then its key
			path, p.ID = fmt.Sprintf("other/%d_%s", p.Seq, p.Name), ""
		}
		if want, ok := listed[sums[path]]; !ok || !slices.Equal(strings.Fields(p.ID), strings.Fields(want)) {
			t.Errorf("%s has heading %q, want %q", p.Name, p.ID, want)
		}
	}
}

func TestInboxSizesOnEverySpool(t *testing.T) {
	body := make([]byte, 54_000_001)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	largest := len(body) - 1
	sizes, want := []int{0, 1, 1<<20 - 1, 1 << 20, 1<<20 + 1, 25_000_000, largest}, map[string]string{}
	for i, size := range sizes {
		want[fmt.Sprintf("other/%d_%d", i+1, size)] = rig.Sum(body[:size])
	}
	for _, spoolType := range []string{"1", "2", "3"} {
		t.Run(spoolType, func(t *testing.T) {
			master := rig.Master(t, "feature(spooltype)="+spoolType, "spool_files=0", fmt.Sprint("max_product_size=", largest))
			slave := rig.Slave(t, master.Address())
			master.Drop("too large", body)
			master.WaitStatus("the refusal", func(s report.Node) bool { return s.Inbox.SetAside == 1 })
			for i, size := range sizes {
				master.Drop(strconv.Itoa(size), body[:size])
				waitTaken(master, i+1)
			}
			expectSpoolFiles(t, slave, want)
		})
	}
}

func TestInboxBurst(t *testing.T) {
	const count = 30_000
	master := rig.Master(t, "spool_files=0", "inbox_rescan_secs=3600")
	master.Pause() // so that the events overflow
	for i := range count {
		rig.Must(t, os.WriteFile(master.Path("inbox", strconv.Itoa(i)), fmt.Append(nil, "product ", i), 0o644))
	}
	master.Resume()
	s := waitTaken(master, count)
	left, err := os.ReadDir(master.Path("inbox"))
	if s.Spool.Stored != count || s.Spool.Duplicates != 0 || len(left) != 0 || err != nil {
		t.Errorf("the spool is %+v, and %d files are left (%v)", s.Spool, len(left), err)
	}
}

func TestInboxUploads(t *testing.T) {
	t.Parallel()
	master := rig.NewMaster(t)
	inbox := func(name string) string { return master.Path("inbox", name) }
	writeUpload(t, inbox("old/there"), "before the start")
	writeUpload(t, inbox(".nbspd.0-1.claimed"), "before a crash")
	writeUpload(t, inbox(".hidden/file"), "never")
	temporary := map[string]string{"x.TMP": "x", ".y.abc": "y", "z.part": "z"}
	for name := range temporary {
		writeUpload(t, inbox(name), "was "+name)
	}
	master.Set("inbox_rescan_secs=3600").Start()
	writeUpload(t, inbox("a/b/c/deep"), "in new folders")
	writeUpload(t, inbox("future"), "dated tomorrow")
	rig.Must(t, os.Chtimes(inbox("future"), time.Time{}, time.Now().Add(24*time.Hour)))
	waitTaken(master, 4)

	for name, final := range temporary {
		rig.Must(t, os.Rename(inbox(name), inbox(final)))
	}
	writeUpload(t, master.Path("outside", "within"), "came with its folder")
	rig.Must(t, os.Rename(master.Path("outside"), inbox("folder")))
	master.Drop("moved", []byte("from outside"))
	waitTaken(master, 9)

	rig.Must(t, os.Rename(inbox(""), master.Path("former")))
	writeUpload(t, inbox("later"), "in a new inbox")
	expectUploads(t, master, map[string]string{
		"there": "before the start", "claimed": "before a crash", "deep": "in new folders", "future": "dated tomorrow",
		"x": "was x.TMP", "y": "was .y.abc", "z": "was z.part", "within": "came with its folder", "moved": "from outside",
		"later": "in a new inbox",
	})
}

func TestInboxWaitsForAWriterThatComesBack(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "inbox_settle_ms=3000")
	for _, burst := range []string{"one ", "two ", "three"} {
		file, err := os.OpenFile(master.Path("inbox", "bursts"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		rig.Must(t, err)
		_, err = file.WriteString(burst)
		rig.Must(t, err)
		rig.Must(t, file.Close())
		master.WaitStatus("the file to be noticed", func(s report.Node) bool { return s.Inbox.Waiting == 1 })
	}
	expectUploads(t, master, map[string]string{"bursts": "one two three"})
}

func TestInboxLeavesAnOpenFile(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file is open")
	}
	for _, who := range []string{"owner", "another user"} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			master := rig.NewMaster(t)
			if who != "owner" { // who can take no lease
				runAsNobody(t, master)
			}
			master.Start()
			want := map[string]string{}
			// A later file that has settled shows that the open ones had their turn.
			pause := func() {
				name := fmt.Sprint("marker", len(want))
				want[name] = name
				writeUpload(t, master.Path("inbox", name), name)
				waitTaken(master, len(want))
			}
			pause()
			var files []*os.File
			for _, name := range []string{"slow", "renamed.tmp"} {
				file, err := os.Create(master.Path("inbox", name))
				rig.Must(t, err)
				files = append(files, file)
			}
			rig.Must(t, os.Rename(files[1].Name(), master.Path("inbox", "renamed")))
			for range 2 {
				pause()
				for i, file := range files {
					_, err := fmt.Fprint(file, i)
					rig.Must(t, err)
				}
			}
			pause()
			expectUploads(t, master, want)
			for _, file := range files {
				rig.Must(t, file.Close())
			}
			want["slow"], want["renamed"] = "00", "11"
			expectUploads(t, master, want)
		})
	}
}

// Each upload replaces the one before just as the node is dealing with it.
func TestInboxKeepsAFileThatReplacesAnother(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	const names = 50
	random := rand.New(rand.NewPCG(5, 6))
	for i := range names {
		master.Drop(strconv.Itoa(i), fmt.Append(nil, "first ", i))
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		master.Drop(strconv.Itoa(i), fmt.Append(nil, "final ", i))
	}
	rig.Eventually(t, "every final upload to be stored", func() bool {
		sums := slices.Collect(maps.Values(rig.Files(t, master.Path("spool"))))
		for i := range names {
			if !slices.Contains(sums, rig.Sum(fmt.Append(nil, "final ", i))) {
				return false
			}
		}
		left, err := os.ReadDir(master.Path("inbox"))
		return len(left) == 0 && err == nil
	})
}

func TestInboxSetsRefusedFilesAside(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "max_product_size=10000")
	inbox := func(name string) string { return master.Path("inbox", name) }
	writeUpload(t, master.Path("private"), "not for the feed")
	rig.Must(t, os.Symlink(master.Path("private"), inbox("link")))
	rig.Must(t, syscall.Mkfifo(inbox("fifo"), 0o644))
	writeUpload(t, inbox("sub/large"), strings.Repeat("x", 10001))
	writeUpload(t, inbox("largest"), strings.Repeat("x", 10000))
	master.WaitStatus("three files to be set aside", func(s report.Node) bool { return s.Inbox.SetAside == 3 })
	for name, want := range map[string]string{"link": "symbolic link", "fifo": "not a regular file", "large": "max_product_size"} {
		_, err := os.Lstat(inbox(".refused/" + name))
		rig.Must(t, err)
		if reason, err := os.ReadFile(inbox(".refused/" + name + ".reason")); !bytes.Contains(reason, []byte(want)) {
			t.Errorf("the reason for %s is %q (%v), want %q", name, reason, err, want)
		}
	}
	expectUploads(t, master, map[string]string{"largest": strings.Repeat("x", 10000)})
}

func TestInboxWaitsForRoom(t *testing.T) {
	t.Parallel()
	const count = 40
	master := rig.Master(t, "feature(spooltype)=2", "spool_memory_size=8MB", "spool_retain_mode=drop_new")
	products := syntheticProducts(6, 500_000, count)
	for _, p := range products {
		master.Drop(p.Name, p.Body)
	}
	s := master.WaitStatus("the spool to fill", func(s report.Node) bool { return s.Spool.Full })
	if left := len(rig.FileNames(t, master.Path("inbox"))); left < count-int(master.Status().Spool.Stored) || left == 0 || s.Inbox.SetAside != 0 {
		t.Errorf("%d files are left, and the node is %+v", left, s)
	}
	got := slices.Collect(maps.Values(rig.Slave(t, master.Address()).WaitFiles(count)))
	for _, p := range products {
		if !slices.Contains(got, rig.Sum(p.Body)) {
			t.Errorf("%s did not arrive", p.Name)
		}
	}
	waitTaken(master, count)
}
