//! COPY FROM STDIN and COPY TO STDOUT. Each returns its statement's tag.

use amphora_core::{Code, Error, Result};
use amphora_pe::{CopyIn, CopyOut};

use super::connection::Connection;
use super::message::{self, Body};
use super::outbox::Signal;
use crate::lifeline::input_failed;

impl Connection<'_> {
    pub(super) async fn copy_in(&mut self, mut copy: CopyIn) -> Result<String> {
        self.outbox.copy_in_response(copy.column_count())?;
        self.flush_part().await?;
        // A driver sends Sync after Execute without knowing that it starts a COPY, and sends another
        // after the data. The first must be ignored even if the COPY fails at once.
        if self.inbox.sync_is_next() {
            self.inbox.next().await?;
        }
        loop {
            let frame = self.lifeline.step(self.inbox.next(), std::future::pending()).await?;
            match frame.tag {
                message::COPY_DATA => self.lifeline.step(copy.push(frame.body?), self.inbox.closed()).await?,
                message::COPY_DONE => break,
                message::COPY_FAIL => {
                    return Err(input_failed("COPY from stdin", Body::read(&frame.body?, Body::string)?));
                }
                message::FLUSH | message::SYNC => {}
                tag => {
                    let message = format!("unexpected message type {tag:#04X} during COPY from stdin");
                    return Err(Error::new(Code::BrokenConnection, message));
                }
            }
        }
        self.lifeline.statement(copy.finish(&mut self.session), self.inbox.closed()).await
    }

    pub(super) async fn copy_out(&mut self, mut copy: CopyOut) -> Result<String> {
        self.outbox.copy_out_response(copy.column_count())?;
        while let Some(rows) = self.lifeline.step(copy.next(), self.inbox.closed()).await? {
            // Drivers take each message to be exactly one row.
            let mut start = 0;
            for end in rows.ends {
                self.outbox.copy_row(&rows.bytes[start..end])?;
                start = end;
                if self.outbox.is_full() {
                    self.flush_part().await?;
                }
            }
        }
        self.outbox.signal(Signal::CopyDone);
        Ok(format!("COPY {}", copy.rows()))
    }
}
