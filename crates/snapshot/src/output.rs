//! Tells whether an ignored folder such as `build` is small enough to be kept whole, in case it holds someone's work.

use rustix::fs::FileType;

use crate::folder::{OpenFolder, TO_READ};

const MAX_FILES: usize = 1000;
const MAX_BYTES: u64 = 32 << 20;
const MAX_DEPTH: usize = 32;

/// The files and bytes that a folder may still hold.
struct RoomLeft {
    files: usize,
    bytes: u64,
}

/// Looks at no more than the limit's number of files. A folder with a part that cannot be read does not count as small.
pub(crate) fn holds_little(folder: &OpenFolder) -> bool {
    take_room(folder, &mut RoomLeft { files: MAX_FILES, bytes: MAX_BYTES }, MAX_DEPTH).is_some()
}

fn take_room(folder: &OpenFolder, room: &mut RoomLeft, depth_left: usize) -> Option<()> {
    let names = folder.names(room.files).ok()??;
    room.files = room.files.checked_sub(names.len())?;
    for name in names {
        let Some(stamp) = folder.stamp_of(&name).ok()? else { continue };
        if stamp.file_type() == FileType::Directory {
            take_room(&folder.folder(&name, &stamp, TO_READ).ok()?, room, depth_left.checked_sub(1)?)?;
        } else {
            room.bytes = room.bytes.checked_sub(stamp.bytes)?;
        }
    }
    Some(())
}
