//! Decides `trainstop outside --read`, with which a confined agent asks to read one more folder. The conversation's
//! next call gets a new sandbox that contains the folder.

use std::path::{Path, PathBuf};

use serde_json::json;
use trainstop_core::Status;
use trainstop_core::calls::confined::{outside_read_proposal, refusal_to_read};
use trainstop_sandbox::commands::OutsideRequest;
use trainstop_sandbox::project::sockets_in;

use super::ConversationEvents;
use crate::conversations::Conversation;
use crate::view::message_with_link;

/// The most folders that can be added to one conversation.
const MAX_FOLDERS: usize = 32;

impl ConversationEvents {
    /// Adds the folder to the conversation once that is allowed. The error is a message that says why it was not added.
    pub(super) async fn add_read_folder(
        &self,
        conversation: &Conversation,
        request: &OutsideRequest,
    ) -> Result<(), String> {
        let folder = trainstop_store::blocking(|| folder_to_ask_for(conversation, &request.folder))
            .map_err(|why| format!("The folder was not added, because {why}."))?;
        let identity = [folder.clone()];
        let key = conversation.pending().outside_key(&identity);
        let project = conversation.project.as_deref().and_then(Path::to_str);
        let proposal = outside_read_proposal(&folder, project, key).map_err(|problem| problem.detail)?;
        let mut answer = self.gate.propose(&self.agent, &proposal).await.map_err(|problem| problem.detail)?;
        if answer.action.status == Status::WaitingApproval {
            tokio::select! {
                () = self.wait_for_vote(&answer) => {}
                () = request.hung_up() => return Err("The request was interrupted.".to_owned()),
            }
            answer = self.gate.propose(&self.agent, &proposal).await.map_err(|problem| problem.detail)?;
        }
        if !answer.action.status.is_pending() {
            conversation.pending().forget_outside_key(&identity);
        }
        if !answer.is_callers_turn() {
            return Err(message_with_link(&answer, &self.gate.base_url()));
        }
        conversation.pending().read_folders.push(PathBuf::from(folder));
        // The folder has been added either way. An action with no outcome is closed when the user next speaks.
        drop(self.gate.report(&self.agent, answer.action.id(), Ok(json!({ "readable": true }))).await);
        Ok(())
    }
}

/// Returns the folder's real path. The error is a clause that says why no reviewer is asked about it. This blocks.
fn folder_to_ask_for(conversation: &Conversation, named: &Path) -> Result<String, &'static str> {
    let folder = named.canonicalize().ok().filter(|real| real.is_dir()).ok_or("the machine has no such folder")?;
    let home = conversation.layout.as_ref().or(Err("there is no sandbox"))?.project().real_home();
    let entries = home.read_dir().or(Err("the home folder cannot be listed"))?.flatten();
    let hidden =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path());
    let linked = hidden.filter(|path| path.is_symlink() && path.is_dir()).filter_map(|path| path.canonicalize().ok());
    if let Some(why) = refusal_to_read(&folder, (home, &Vec::from_iter(linked)), &conversation.view(None, None)) {
        return Err(why);
    }
    if conversation.pending().read_folders.len() >= MAX_FOLDERS {
        return Err("this conversation has added too many folders");
    }
    sockets_in(&folder).ok_or("it is too large")?;
    folder.into_os_string().into_string().or(Err("its name is not UTF-8"))
}
