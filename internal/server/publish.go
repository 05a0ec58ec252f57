package server

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/spool"
)

// maxUnsynced is how many batches of one publisher may wait for the disk.
const maxUnsynced = 512

// headStart lets the clients have a product that comes alone before its fsync
// competes with them for the processors.
const headStart = time.Millisecond

// publish stores the products that a client sends. One goroutine appends while
// another acknowledges, so that an fsync covers all that came during the one before.
func (s *Server) publish(ctx context.Context, conn *wire.Conn, v *visitor) error {
	if !s.config.Load().mayPublish(v) {
		return conn.Refuse(wire.CodeDenied, "this node takes products only from those in its server_publishers")
	}
	if err := conn.Write(wire.AppendResults(nil, nil)); err != nil {
		return err
	}
	ctx, cancel := s.whileListed(ctx, conn, v)
	defer cancel()
	receipts := make(chan spool.Receipt, maxUnsynced)
	var intake errgroup.Group
	intake.Go(func() error {
		defer close(receipts)
		return s.appendAll(ctx, conn, receipts)
	})
	err := s.acknowledge(ctx, conn, receipts)
	if err == nil {
		err = intake.Wait()
	}
	if err != nil && !errors.Is(err, io.EOF) && ctx.Err() == nil {
		s.log.Warn("a publisher's connection failed", "address", v.address, "cause", err)
		_ = conn.Refuse(wire.CodeFailed, "%v", err)
	}
	cancel()
	_ = conn.Close()
	_ = intake.Wait() // its error has been dealt with, or follows from the close
	return nil
}

func (s *Server) appendAll(ctx context.Context, conn *wire.Conn, receipts chan<- spool.Receipt) error {
	var products []feed.Product
	for {
		conn.MaxBody = s.spool.MaxProductSize()
		for products = products[:0]; len(products) == 0 || conn.Buffered(); {
			f, err := conn.Next()
			if err != nil {
				return err
			}
			if f.Type != wire.TypeProduct {
				return f.Unexpected()
			}
			products = append(products, feed.Product{})
			p := &products[len(products)-1]
			if err := f.Product(p, 0); err != nil {
				return err
			}
			p.Position = feed.Position{}
		}
		receipt, err := s.spool.Append(ctx, spool.Refuse, products)
		if err != nil {
			return err
		}
		select {
		case receipts <- receipt:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *Server) acknowledge(ctx context.Context, conn *wire.Conn, receipts <-chan spool.Receipt) error {
	var frames []byte
	for receipt := range receipts {
		if len(receipts) == 0 && s.clients.Load() > 0 {
			time.Sleep(headStart)
		}
		if err := receipt.Sync(ctx); err != nil {
			return err
		}
		frames = wire.AppendResults(frames[:0], receipt.Results)
		if err := conn.Write(frames); err != nil {
			return err
		}
	}
	return nil
}
