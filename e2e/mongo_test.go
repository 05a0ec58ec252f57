package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/synthetic"
)

func newMongod(t testing.TB, args ...string) *service {
	port := rig.FreePort(t)
	return &service{t: t, address: "127.0.0.1:" + port, command: append([]string{
		need.Program(t, "mongod"), "--dbpath", rig.TempDir(t), "--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket", "--quiet",
		"--wiredTigerCacheSizeGB", "0.5", "--setParameter", "ttlMonitorSleepSecs=1", "--setParameter", "diagnosticDataCollectionEnabled=false",
	}, args...)}
}

func openMongo(t testing.TB, uri string) *mongo.Database {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	rig.Must(t, err)
	// t's context has ended by then, so there is no wait for a server that has gone.
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	return client.Database("wx")
}

func countDocuments(t testing.TB, db *mongo.Database, collection string) int {
	n, err := db.Collection(collection).CountDocuments(t.Context(), bson.M{})
	rig.Must(t, err)
	return int(n)
}

type storedProduct struct {
	Key, Name, Event, Origin, WMOID, Station, File string
	Time                                           time.Time
	Size                                           int
	Body                                           []byte
}

// readRepository returns the products, with large bodies read by the driver's own GridFS.
func readRepository(t *testing.T, db *mongo.Database, collection string) (products []storedProduct) {
	cursor, err := db.Collection(collection).Find(t.Context(), bson.M{}, options.Find().SetSort(bson.M{"seq": 1}))
	rig.Must(t, err)
	rig.Must(t, cursor.All(t.Context(), &products))
	for i, p := range products {
		if p.File != "" {
			var body bytes.Buffer
			_, err := db.GridFSBucket(options.GridFSBucket().SetName(collection)).DownloadToStream(t.Context(), p.File, &body)
			rig.Must(t, err)
			products[i].Body = body.Bytes()
		}
	}
	return products
}

func TestMongoHasEveryProductOnceThoughItIsKilled(t *testing.T) {
	t.Parallel()
	want := slices.Collect(maps.Values(rig.ReadSums(t, need.Data(t, "nbsp", "spool-default.sha256"))))
	mongod := newMongod(t)
	uri := "mongodb://" + mongod.address + "/wx?serverSelectionTimeoutMS=1000"
	first, toFirst := forwardingMaster(t, "mongodb = "+uri, "node_name=first")
	second, toSecond := forwardingMaster(t, "mongodb = "+uri, "node_name=second")

	// An unreachable server stops no start-up, and shows before any product waits.
	awaitOnwardFault(first.Start(), "cannot use MongoDB at "+mongod.address)
	second.Start()
	mongod.start()
	db := openMongo(t, "mongodb://"+mongod.address)
	awaitForwarded(first, 0)

	for _, to := range []string{toFirst, toSecond} {
		rig.Start(t, rig.Command(t, "nbspctl", "broadcast", "--to", to, "--rate", "10Mbit", need.Data(t, "broadcast", "2004.datagrams")))
	}
	awaitOnward(first, "the first products", func(s report.Sink) bool { return s.Done > 0 })
	mongod.Kill()

	// The second master's copy has a CCB: one product, in other bytes.
	large := synthetic.New(54, 54_000_000).Next().Body
	bare := large[bytes.IndexFunc(large[24:], func(r rune) bool { return r >= 'A' })+24:]
	copies := [][]byte{bare, slices.Concat([]byte{0x40, 0x0c}, make([]byte, 22), bare)}
	first.Insert(copies[0])
	second.Insert(copies[1])
	mongod.start()
	rig.Eventually(t, "an upload to begin", func() bool { return countDocuments(t, db, "products.chunks") > 0 })
	mongod.Kill()
	mongod.start()
	awaitForwarded(first, len(want)+1)
	awaitForwarded(second, len(want)+1)

	var got []string
	for _, p := range readRepository(t, db, "products") {
		if p.Key == "" || p.WMOID == "" || p.Station == "" || p.Origin == "" || p.Time.IsZero() || p.Size != len(p.Body) {
			t.Errorf("the document of %s is incomplete", p.Name)
		}
		if p.File == "" || !slices.ContainsFunc(copies, func(c []byte) bool { return bytes.Equal(c, p.Body) }) {
			got = append(got, rig.Sum(p.Body))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the %d bodies stored are not the broadcast's %d", len(got), len(want))
	}
	for collection, n := range map[string]int{"products": len(want) + 1, "products.files": 1, "products.chunks": 52} {
		if got := countDocuments(t, db, collection); got != n {
			t.Errorf("%s has %d documents, want %d", collection, got, n)
		}
	}
	query := db.Collection("products").FindOne(t.Context(), bson.M{"time": bson.M{"$lt": time.Now()}}, options.FindOne().SetHint("key_1_time_1"))
	if err := query.Err(); err != nil {
		t.Errorf("no index serves a key and a time range: %v", err)
	}

	mongod.Pause()
	defer mongod.Resume()
	first.Insert(synthetic.New(55, 20_000_000).Next().Body)
	if took := first.Stop(); took > 5*time.Second {
		t.Errorf("with the server frozen, stopping took %v", took)
	}
}

func TestMongoWaitsForAMajorityAndSetsAsideWhatItRejects(t *testing.T) {
	t.Parallel()
	primary, secondary := newMongod(t, "--replSet", "rs"), newMongod(t, "--replSet", "rs")
	primary.start()
	secondary.start()
	db := openMongo(t, "mongodb://"+primary.address+"/?directConnection=true")
	rig.Must(t, db.Client().Database("admin").RunCommand(t.Context(), bson.M{"replSetInitiate": bson.M{
		"_id": "rs", "settings": bson.M{"heartbeatIntervalMillis": 200, "electionTimeoutMillis": 2000},
		"members": bson.A{bson.M{"_id": 0, "host": primary.address}, bson.M{"_id": 1, "host": secondary.address, "priority": 0}},
	}}).Err())
	// The URI's own write concern counts for nothing.
	master, _ := forwardingMaster(t, "mongodb = mongodb://"+primary.address+"/wx?replicaSet=rs&w=1")
	setValue(t, master.Start(), "a", []byte("first"))
	awaitForwarded(master, 1)

	rig.Must(t, db.RunCommand(t.Context(), bson.D{{Key: "collMod", Value: "products"}, {Key: "validator", Value: bson.M{"key": bson.M{"$ne": "invalid"}}}}).Err())
	_, err := db.Collection("products").Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"key": 1}, Options: options.Index().SetUnique(true)})
	rig.Must(t, err)
	setValue(t, master, "invalid", make([]byte, 5_000_000))
	setValue(t, master, "a", []byte("a second value"))
	setValue(t, master, "b", []byte("wanted"))
	awaitForwarded(master, 2)
	if aside, chunks := master.Status().Sinks[0].SetAside, countDocuments(t, db, "products.chunks"); aside != 2 || chunks != 0 {
		t.Errorf("%d products were set aside, leaving %d chunks; want 2 and none", aside, chunks)
	}

	secondary.Pause()
	setValue(t, master, "c", []byte("on one server"))
	awaitOnwardFault(master, "cannot use MongoDB") // once the primary has stepped down
	if s := master.Status().Sinks[0]; s.Done != 2 || s.Backlog.Products != 1 {
		t.Errorf("with no majority, the action has %+v", s)
	}
	secondary.Resume()
	awaitForwarded(master, 3)
	if n := countDocuments(t, db, "products"); n != 3 {
		t.Errorf("there are %d documents, want 3", n)
	}
	// A clean stop would wait for another member to take over.
	primary.Kill()
	secondary.Kill()
}

func TestMongoWithTLSLoginEventsAndExpiry(t *testing.T) {
	t.Parallel()
	ca, pair := serviceCertificate(t)
	cert, err := os.ReadFile(pair.Cert)
	rig.Must(t, err)
	key, err := os.ReadFile(pair.Key)
	rig.Must(t, err)
	mongod := newMongod(t, "--auth", "--tlsMode", "requireTLS", "--tlsCAFile", ca, "--tlsAllowConnectionsWithoutCertificates",
		"--tlsCertificateKeyFile", scratchFile(t, "server.pem", append(cert, key...)))
	mongod.start()
	uri := fmt.Sprintf("mongodb://%s/wx?authSource=admin&tls=true&tlsCAFile=%s", mongod.address, ca)
	rig.Must(t, openMongo(t, uri).Client().Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "createUser", Value: "feeder"}, {Key: "pwd", Value: servicePassword}, {Key: "roles", Value: bson.A{"root"}},
	}).Err())
	db := openMongo(t, "mongodb://feeder:s3cr3t%3A%40%2F%3F%25zz%2B%20%23@"+uri[len("mongodb://"):])

	login := scratchFile(t, "login", []byte("feeder:s3cr3t but wrong\r\n"))
	master, _ := forwardingMaster(t, "match = key=^gauge\nmongodb = "+uri+"\ncollection = gauges\ncredentials = "+login)
	awaitOnwardFault(master.Start(), "Authentication")
	for _, value := range []string{"A", "", "A"} {
		setValue(t, master, "gauge", []byte(value))
	}
	setValue(t, master, "other", []byte("unwanted"))
	master.Ctl("remove", "gauge")
	rig.Must(t, os.WriteFile(login, []byte("feeder:"+servicePassword+"\n"), 0o600))
	awaitForwarded(master, 4)
	var history []string
	for _, p := range readRepository(t, db, "gauges") {
		history = append(history, p.Event+":"+string(p.Body))
	}
	if want := []string{"add:A", "update:", "update:A", "remove:"}; !slices.Equal(history, want) {
		t.Errorf("stored %q, want %q", history, want)
	}
	expectNoPassword(t, master)

	brief, _ := forwardingMaster(t, "mongodb = "+uri+"\ncredentials_env = MONGO_LOGIN\nkeep = 3s")
	brief.Env = []string{"MONGO_LOGIN=feeder:" + servicePassword}
	brief.Start().Insert(synthetic.New(1, 5_000_000).Next().Body)
	brief.Insert(synthetic.New(2, 1000).Next().Body)
	awaitForwarded(brief, 2)
	rig.Eventually(t, "documents and large bodies to expire", func() bool {
		return countDocuments(t, db, "products")+countDocuments(t, db, "products.files")+countDocuments(t, db, "products.chunks") == 0
	})
	expectNoPassword(t, brief)
}
