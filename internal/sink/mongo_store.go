package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"example.com/nbspd/feed"
)

const (
	documentFormat = 1
	// maxInlineBody is the largest body in a document. Others go to GridFS.
	maxInlineBody = 4 << 20
	chunkSize     = 1 << 20
	// fileLinger is how long a large body outlasts its document. The server
	// expires each collection in its own time, about once a minute.
	fileLinger = 5 * time.Minute

	codeInvalid   = 121
	codeDuplicate = 11000
)

// A document is a product as docs/repositories.md describes it.
type document struct {
	ID      string    `bson:"_id"`
	Format  int       `bson:"format"`
	Key     string    `bson:"key"`
	Name    string    `bson:"name"`
	Event   string    `bson:"event"`
	Tag     string    `bson:"tag,omitempty"`
	Time    time.Time `bson:"time"`
	Origin  string    `bson:"origin"`
	Seq     int64     `bson:"seq"`
	WMOID   string    `bson:"wmoid,omitempty"`
	Station string    `bson:"station,omitempty"`
	DDHHMM  string    `bson:"ddhhmm,omitempty"`
	BBB     string    `bson:"bbb,omitempty"`
	AWIPS   string    `bson:"awips,omitempty"`
	Channel int       `bson:"channel"`
	Size    int       `bson:"size"`
	Body    *[]byte   `bson:"body,omitempty"` // a pointer, so that an empty one is kept
	File    string    `bson:"file,omitempty"`
	Expires time.Time `bson:"expires,omitempty"`
}

// A gridFile and its gridChunks are GridFS's own documents. The driver's upload
// is not used, since it cannot take up a file that a failure left half written.
type gridFile struct {
	ID         string    `bson:"_id"`
	Length     int64     `bson:"length"`
	ChunkSize  int32     `bson:"chunkSize"`
	UploadDate time.Time `bson:"uploadDate"`
	Filename   string    `bson:"filename"`
	Expires    time.Time `bson:"expires,omitempty"`
}

type gridChunk struct {
	File    string    `bson:"files_id"`
	N       int32     `bson:"n"`
	Data    []byte    `bson:"data"`
	Expires time.Time `bson:"expires,omitempty"`
}

func newDocument(p *feed.Product, keep time.Duration) *document {
	text := func(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
	h := p.Heading
	d := &document{
		ID: p.ID.String(), Format: documentFormat, Key: text(p.Key), Name: text(p.Name), Event: p.Event.String(), Tag: text(p.Tag),
		Time: p.Time, Origin: text(p.Origin), Seq: int64(p.Position.Seq), Channel: int(p.SBN.Channel), Size: len(p.Body),
		WMOID: text(h.WMOID), Station: text(h.Station), DDHHMM: text(h.Time), BBB: text(h.BBB), AWIPS: text(h.AWIPS),
	}
	switch {
	case isLarge(*p):
		// Two nodes' copies of a product can differ in their CCB. A file is
		// named for its exact bytes, so that their chunks cannot mix.
		d.File = fmt.Sprintf("%s-%016x", d.ID, xxh3.Hash(p.Body))
	case p.Body == nil:
		d.Body = &[]byte{}
	default:
		d.Body = &p.Body
	}
	if keep > 0 {
		d.Expires = p.Time.Add(keep)
	}
	return d
}

func isLarge(p feed.Product) bool { return len(p.Body) > maxInlineBody }

// fileExpiry returns when d's large body may go, or zero for never.
func (d *document) fileExpiry() time.Time {
	if d.Expires.IsZero() {
		return time.Time{}
	}
	return d.Expires.Add(min(fileLinger, d.Expires.Sub(d.Time)))
}

// A mongoRepository is a collection of products and its GridFS bucket.
type mongoRepository struct {
	mongoAction
	products, files, chunks *mongo.Collection
}

func newMongoRepository(a mongoAction, db *mongo.Database) *mongoRepository {
	return &mongoRepository{a, db.Collection(a.collection), db.Collection(a.collection + ".files"), db.Collection(a.collection + ".chunks")}
}

func (r *mongoRepository) ensureIndexes(ctx context.Context) error {
	pair := func(first, second string) bson.D { return bson.D{{Key: first, Value: 1}, {Key: second, Value: 1}} }
	for collection, index := range map[*mongo.Collection]mongo.IndexModel{
		r.products: {Keys: pair("key", "time")},
		r.files:    {Keys: pair("filename", "uploadDate")},
		r.chunks:   {Keys: pair("files_id", "n"), Options: options.Index().SetUnique(true)},
	} {
		indexes := []mongo.IndexModel{index}
		if r.keep > 0 {
			indexes = append(indexes, mongo.IndexModel{Keys: bson.M{"expires": 1}, Options: options.Index().SetExpireAfterSeconds(0).SetSparse(true)})
		}
		if _, err := collection.Indexes().CreateMany(ctx, indexes); err != nil {
			return fmt.Errorf("index %s: %w", collection.Name(), err)
		}
	}
	return nil
}

func (r *mongoRepository) store(ctx context.Context, products []feed.Product) (done int, err error) {
	for done < len(products) && err == nil {
		rest := products[done:]
		var n int
		switch large := slices.IndexFunc(rest, isLarge); {
		case large == 0:
			if err = r.storeLarge(ctx, &rest[0]); err == nil {
				n = 1
			}
		case large > 0:
			n, err = r.storeSmall(ctx, rest[:large])
		default:
			n, err = r.storeSmall(ctx, rest)
		}
		done += n
	}
	return done, r.blame(err)
}

func (r *mongoRepository) storeSmall(ctx context.Context, products []feed.Product) (int, error) {
	documents := make([]*document, len(products))
	for i := range products {
		documents[i] = newDocument(&products[i], r.keep)
	}
	return insertMissing(ctx, r.products, documents...)
}

// storeLarge writes the document last, so that a reader never finds half a body.
func (r *mongoRepository) storeLarge(ctx context.Context, p *feed.Product) error {
	d := newDocument(p, r.keep)
	var chunks []gridChunk
	for data := range slices.Chunk(p.Body, chunkSize) {
		chunks = append(chunks, gridChunk{d.File, int32(len(chunks)), data, d.fileExpiry()})
	}
	for batch := range slices.Chunk(chunks, repositoryBatch/chunkSize) {
		if _, err := insertMissing(ctx, r.chunks, batch...); err != nil {
			return err
		}
	}
	if _, err := insertMissing(ctx, r.files, gridFile{d.File, int64(d.Size), chunkSize, time.Now(), d.Name, d.fileExpiry()}); err != nil {
		return err
	}
	_, err := insertMissing(ctx, r.products, d)
	if err != nil && !isRefusal(err) {
		return err
	}
	return errors.Join(err, r.settleFile(ctx, d))
}

// settleFile makes the file that was written for ours agree with the document
// that the collection has, which may be another node's, or none.
func (r *mongoRepository) settleFile(ctx context.Context, ours *document) error {
	var stored document
	err := r.products.FindOne(ctx, bson.M{"_id": ours.ID}).Decode(&stored)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	expiry := bson.M{"$unset": bson.M{"expires": 1}}
	if at := stored.fileExpiry(); !at.IsZero() {
		expiry = bson.M{"$set": bson.M{"expires": at}}
	}
	settle := func(collection *mongo.Collection, idField string) (err error) {
		if filter := (bson.M{idField: ours.File}); stored.File == ours.File {
			_, err = collection.UpdateMany(ctx, filter, expiry)
		} else {
			_, err = collection.DeleteMany(ctx, filter)
		}
		return err
	}
	if err := settle(r.files, "_id"); err != nil {
		return err
	}
	return settle(r.chunks, "files_id")
}

// insertMissing returns how many of the documents, from the first, the
// collection now has. The server waits for a majority for duplicates too.
func insertMissing[D any](ctx context.Context, collection *mongo.Collection, documents ...D) (int, error) {
	_, err := collection.InsertMany(ctx, documents, options.InsertMany().SetOrdered(false))
	if err == nil {
		return len(documents), nil
	}
	faults, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || faults.WriteConcernError != nil {
		return 0, err
	}
	for _, fault := range faults.WriteErrors {
		switch {
		case fault.Code == codeDuplicate && isOurIndex(fault.Raw):
		case fault.Code == codeDuplicate, fault.Code == codeInvalid:
			return fault.Index, refuse(fault.WriteError)
		default:
			return fault.Index, fault.WriteError
		}
	}
	return len(documents), nil
}

// isOurIndex tells a copy of what is stored from a clash in a unique index that
// somebody else has added, which must not pass for success.
func isOurIndex(fault bson.Raw) bool {
	keys, told := fault.Lookup("keyPattern").DocumentOK()
	return !told || !keys.Lookup("_id").IsZero() || !keys.Lookup("files_id").IsZero()
}

func (r *mongoRepository) check(ctx context.Context) error {
	return r.blame(r.products.Database().Client().Ping(ctx, nil))
}

func (r *mongoRepository) close() {
	ctx, cancel := context.WithTimeout(context.Background(), grace/3)
	defer cancel()
	_ = r.products.Database().Client().Disconnect(ctx) // the sockets are closed either way
}
