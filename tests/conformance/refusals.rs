//! Commands that a living device turns down, as a GPU does that has no room for another stream.

use std::any::Any;

use futures::poll;
use millstream::check::Control;
use millstream::prelude::*;
use millstream_check::CheckDriver;
use millstream_tests::kernels::{increment, successor};

fn refuse_next(device: &Device, submissions: u64) {
    let driver: &dyn Any = &**device.driver();
    let driver = driver.downcast_ref::<CheckDriver>().unwrap();
    (1..=submissions).for_each(|nth| driver.refuse_submission(nth));
}

#[tokio::test]
async fn a_buffer_that_never_got_its_contents_shows_nothing_of_an_earlier_one() {
    let device = Device::open("check").await.unwrap();
    let stream = device.stream();
    let x = stream.upload([1u32]).await.unwrap();
    for way in ["zeros", "upload", "replay"] {
        drop(stream.upload([1234u32; 4]).await.unwrap());
        stream.sync().await.unwrap();
        refuse_next(&device, 1);
        let mut y = match way {
            "upload" => stream.upload([0u32; 4]).await.unwrap(),
            _ => stream.zeros::<u32>(4).await.unwrap(),
        };
        // This claims all four elements, and writes one.
        if way == "replay" {
            let graph = stream.capture(|s| s.launch(successor(&x, &mut y).over(1))).await;
            stream.replay(&graph.unwrap());
        } else {
            stream.launch(successor(&x, &mut y).over(1));
        }
        let error = stream.read(&y).await.unwrap_err();
        let kinds = (error.kind(), error.root().kind());
        assert_eq!(kinds, (ErrorKind::Skipped, ErrorKind::OutOfMemory), "{way}");

        stream.fill(y.slice_mut(..2), 7);
        stream.launch(successor(&x, y.slice_mut(..2)).over(1));
        assert_eq!(stream.read(y.slice(..2)).await.unwrap(), [2, 7]);
        stream.launch(successor(&x, y.slice_mut(1..)).over(1)).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_stream_that_can_submit_nothing_still_passes_its_order_on_and_the_device_lives() {
    let device = Device::open("check").await.unwrap();
    let control = Control::of(&device).unwrap();
    let (a, b) = (device.stream(), device.stream());
    let mut y = a.zeros::<u32>(1).await.unwrap();
    a.launch(increment(&mut y).over(1)).await.unwrap();
    control.hold();
    a.launch(increment(&mut y).over(1));

    refuse_next(&device, 2);
    let mut refused = b.fill(&mut y, 9);
    assert!(poll!(&mut refused).is_pending());
    let before = control.counts().submissions;
    b.fill(&mut y, 5);
    assert_eq!(control.counts().submissions, before, "it must not overtake the held launch");
    control.release();
    assert_eq!(refused.await.unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(b.read(&y).await.unwrap(), [5]);
    device.health().unwrap();
}
