// SPDX-License-Identifier: GPL-2.0

//! `/dev/ko2iblnd`, through which `o2ibctl` starts and watches runs.

use super::{
    abi::{self, Plan},
    dispatch::is_neighbour,
    run::Run,
    Link,
};
use crate::os::{
    mem,
    misc::{File, Ioctl},
    time::Time,
};
use crate::proto::nid::Nid;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// The longest that [`abi::DRIVE`] takes, since only a fatal signal cuts it short.
const MAX_DRIVE_MS: u32 = 1000;

/// A run that answers can find, until it is dropped.
struct Listed {
    link: Link,
    run: Arc<Run>,
}

impl Listed {
    fn new(link: &Link, run: Arc<Run>) -> Result<Self> {
        mem::allocate(|| link.upper().runs.lock().push(run.clone(), GFP_KERNEL))?;
        Ok(Self {
            link: link.clone(),
            run,
        })
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.run.abandon();

        let mut runs = self.link.upper().runs.lock();
        runs.retain(|run| !Arc::ptr_eq(run, &self.run));
    }
}

/// An open file.
#[pin_data]
pub(super) struct Control {
    link: Link,
    #[pin]
    run: Mutex<Option<Listed>>,
}

impl Control {
    fn start(&self, plan: Plan) -> Result {
        if plan.version != abi::VERSION {
            return Err(Error::from_errno(-(kernel::bindings::EPROTO as c_int)));
        }
        plan.check().map_err(|_| EINVAL)?;
        if !is_neighbour(&self.link, Nid(plan.target)) {
            return Err(Error::from_errno(-(kernel::bindings::ENETUNREACH as c_int)));
        }

        let run = Run::new(self.link.upper(), plan)?;
        *self.run.lock() = Some(Listed::new(&self.link, run)?);
        Ok(())
    }

    fn run(&self) -> Result<Arc<Run>> {
        let listed = self.run.lock();

        Ok(listed.as_ref().ok_or(ENOENT)?.run.clone())
    }

    fn answer(&self, call: &Ioctl) -> Result<usize> {
        let answer = self.run()?.answer()?;
        let mut bytes = mem::filled(answer.len() as usize, || 0u8)?;

        answer.span().read(&mut bytes)?;
        call.write(bytes.as_slice())
    }
}

impl File for Control {
    type Shared = Link;

    fn open(link: &Link) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            link: link.clone(),
            run <- new_mutex!(None),
        })
    }

    fn ioctl(&self, call: &Ioctl) -> Result<usize> {
        match call.number() {
            (abi::TYPE, abi::START) => self.start(call.read()?).map(|()| 0),
            (abi::TYPE, abi::DRIVE) => {
                let deadline = Time::now().after(call.read::<u32>()?.min(MAX_DRIVE_MS).into());

                Ok(self.run()?.drive(&self.link, deadline).into())
            }
            (abi::TYPE, abi::STOP) => self.run().map(|run| run.stop()).map(|()| 0),
            (abi::TYPE, abi::STATUS) => call.write(&self.run()?.status()),
            (abi::TYPE, abi::ANSWER) => self.answer(call),
            _ => Err(ENOTTY),
        }
    }
}
