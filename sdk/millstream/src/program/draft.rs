//! Drafts: code that compiles sooner and runs slower, for live launches to use until the final code is
//! there. Both give the same results.

use std::sync::Arc;

use millstream_ir::{Coarsening, Kernel, Variant};

use super::{Key, Loaded, Lowered, ProgramCell, Programs};
use crate::background::COMPILER;

impl Lowered {
    /// The kernel to compile for a draft, if it has loops or can be coarsened. Only then can its final
    /// code take longer to compile.
    pub(super) fn draft(&self, variant: Variant) -> Option<Arc<Kernel>> {
        let kernel = &*self.kernel;
        let may_differ = self.has_loops || Coarsening::of(kernel, &variant).is_some();
        (may_differ && !kernel.is_draft && !kernel.has_tiles())
            .then(|| Arc::new(Kernel { is_draft: true, ..kernel.clone() }))
    }
}

impl Programs {
    /// Whether a launch that accepts a draft is waiting for this variant.
    pub(super) fn is_draft_wanted(&self, key: Key, variant: Variant) -> bool {
        let mut entries = self.entries.lock();
        let built = entries.get_mut(&key).and_then(|entry| entry.find(variant));
        built.is_some_and(|built| {
            built.draft.iter().chain(&built.followers).any(|it| it.accepts_draft && it.is_wanted())
        })
    }

    /// Lets the launches that accept a draft go on, and queues the build of the final code.
    pub(super) fn publish_draft(self: &Arc<Self>, key: Key, draft: Loaded) {
        let (variant, mut cells) = (draft.variant, Vec::<Arc<ProgramCell>>::new());
        if let Some(built) = self.entries.lock().get_mut(&key).and_then(|it| it.find(variant)) {
            cells.push(built.cell_for(true));
            cells.extend(built.followers.extract_if(.., |cell| cell.accepts_draft));
        }
        cells.iter().for_each(|cell| _ = cell.outcome.set(Ok(draft.clone())));
        self.scheduler.recheck();

        let programs = Arc::downgrade(self);
        COMPILER.detach(move || {
            let Some(programs) = programs.upgrade() else { return };
            let outcome = programs.finalize(&draft).unwrap_or_else(|error| {
                tracing::warn!(%error, "a kernel's final code can't be made, so its draft stays");
                draft
            });
            programs.publish(key, variant, Ok(outcome));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use millstream_check::CheckDriver;

    use crate::prelude::*;
    use crate::{DeviceOptions, Result};

    #[kernel]
    fn add_up(count: u32, total: &mut [u32]) {
        for step in 0..count {
            total[0] += step;
        }
    }

    #[tokio::test]
    async fn a_draft_runs_first_and_stays_only_if_the_final_code_cant_be_made() -> Result<()> {
        for (final_code_fails, loads) in [(false, 2), (true, 1)] {
            let driver = Arc::new(CheckDriver::new().with_drafts());
            if final_code_fails {
                driver.fail_compile(2);
            }
            let stream =
                Device::new(driver.clone(), DeviceOptions::new().no_cache(), None).stream();
            let mut total = stream.zeros(1).await?;
            stream.launch(add_up(4, &mut total).over(1)).await?;
            stream.device().warm(|dry| dry.launch(add_up(4, &mut total).over(1))).await?;
            stream.launch(add_up(4, &mut total).over(1));
            assert_eq!(stream.read(&total).await?, [12]);
            assert_eq!((driver.counts().compiles, driver.counts().loads), (2, loads));
        }
        Ok(())
    }
}
