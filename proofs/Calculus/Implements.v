(** What is proved of each printed operation, and the ways to prove it that serve many. *)
From Halfulp Require Export Calculus.Reading.

Definition lifted (x : tensor) : term := fun i => exactly (x i).
Definition result_at (p : tensor_form) (x : nat -> tensor) : term := result_term p (fun k => lifted (x k)).
Definition share_at (p : tensor_form) (k : nat) (g : tensor) (x : nat -> tensor) : term :=
  share_term p k (lifted g) (fun k => lifted (x k)).

Definition each_share (p : tensor_form) (P : nat -> index -> Prop) :=
  forall k, (k < length (operand_shapes p))%nat -> forall i, inside (nth k (operand_shapes p) []) i -> P k i.

(** Where [f] is allowed, the printed result is [f], and the printed shares exist and are its derivative. *)
Record implements (p : tensor_form) (f : meaning) : Prop := {
  the_result_is_right : forall x, allowed f x ->
    forall i, inside (result_shape p) i -> is (result_at p x i) (means f x i);
  the_shares_exist : forall g x, allowed f x -> each_share p (fun k i => defined (share_at p k g x i));
  the_shares_are_the_derivative :
    is_derivative (operand_shapes p) (result_shape p) f (fun k g x i => val (share_at p k g x i));
}.

Lemma implements_by_rule p f rule : is_derivative (operand_shapes p) (result_shape p) f rule ->
  (forall x, allowed f x -> forall i, inside (result_shape p) i -> is (result_at p x i) (means f x i)) ->
  (forall g x, allowed f x -> each_share p (fun k i => is (share_at p k g x i) (rule k g x i))) ->
  implements p f.
Proof.
  intros H Hresult Hshare. split; [easy|intros g x Hx k Hk i Hi; now apply Hshare|].
  intros x d c Hx Hd. apply (slope_eq _ _ _ _ (H x d c Hx Hd)).
  apply sum_ext. intros k Hk. apply sum_over_ext. intros i Hi.
  now destruct (Hshare c _ Hx k Hk i Hi) as [_ ->].
Qed.

(** Works out the indices, and leaves a term in the elements of the operands. *)
Declare Reduction layout :=
  cbv [operand_shapes result_shape result_term share_term result_at share_at lifted labels_ mask_ iota_
       reduce_ matmul_ replaced without_units with_units move_unit_axes_ broadcast_ permute_ concat_
       hd tl nth skipn firstn app length seq fold_right member members filled_up Nat.leb].
(** A printed form stays a name for as long as it can, since every step that mentions it would check it. *)
Ltac layout_of G :=
  let without f := let _ := match goal with _ => is_const f end in
                   let G := eval cbv delta [f] in G in layout_of G in
  match G with
  | context [result_at (?f _)] => without f
  | context [share_at (?f _)] => without f
  | context [result_term (?f _)] => without f
  | context [share_term (?f _)] => without f
  | _ => eval layout in G
  end.
Ltac unfold_layout := match goal with |- ?G => let G := layout_of G in change_no_check G end.
(** Coq's own comparison of two terms that are laid out differently can take very long. *)
Ltac same_term_as H := generalize H; unfold_layout; exact (fun same => same).

(** One goal for each operand, or for the result, with its coordinates named. *)
Ltac each_element := intros ?i Hi; cbv -[inside extent any_shape Nat.add] in Hi; coordinates.
Ltac each_operand :=
  intros k Hk; cbv -[lt] in Hk;
  repeat (destruct k as [|k]; [clear Hk|apply Nat.succ_lt_mono in Hk; try now apply Nat.nlt_0_r in Hk]).

(** * Batches *)

Section Batch.
  (** [p] is [one] with more leading axes. *)
  Variables (shared : nat -> bool) (one p : tensor_form).
  Definition batch_axes := firstn (length (result_shape p) - length (result_shape one)) (result_shape p).

  Definition share_is_batched (batch : shape) (k : nat) (i : index) := forall g x,
    let share b := share_at one k (member b g) (members shared b x) i in
    if shared k
    then forall r, (forall b, inside batch b -> is (share b) (r b)) ->
      is (share_at p k g x i) (sum_over batch r)
    else forall b, inside batch b -> share_at p k g x (b ++ i) = share b.

  Lemma implements_batches f batch : implements one f ->
    are_batched batch shared (operand_shapes one) (operand_shapes p) ->
    result_shape p = batch ++ result_shape one ->
    (forall x i, inside (result_shape one) i -> forall b, inside batch b ->
       result_at p x (b ++ i) = result_at one (members shared b x) i) ->
    each_share one (share_is_batched batch) ->
    implements p (batched batch shared f).
  Proof.
    intros [Hright Hexist Hderivative] Hshapes Hshape Hresult Hshare. eapply implements_by_rule.
    - rewrite Hshape. apply (batches_keep_the_derivative _ _ _ _ _ _ _ Hshapes Hderivative).
    - rewrite Hshape. intros x Hx ? (b & i & -> & Hb & Hi)%inside_split. cbn.
      rewrite by_member_app, Hresult by easy. auto.
    - destruct Hshapes as [Hlength Hall]. intros g x Hx k Hk i. rewrite Hlength in Hk. rewrite Hall by easy.
      specialize (Hshare k Hk). unfold share_is_batched, batched_rule in *. destruct (shared k).
      + intros Hi. apply (Hshare i Hi). intros b Hb. split; [apply Hexist; auto|easy].
      + intros (b & j & -> & Hb & Hj)%inside_split. rewrite by_member_app, (Hshare j Hj) by easy.
        split; [apply Hexist; auto|easy].
  Qed.
End Batch.

(** The rule of a shared weight may merge the batch axes before it adds up the rows. *)
Lemma is_sum_of_merged_rows batch rows n j (x : term) r :
  rows = count batch -> (0 < rows)%nat -> (j < n)%nat ->
  (forall b, inside batch b -> is (x (b ++ [j])) (r b)) ->
  is (sum_ rows (fun row => reshape_ (batch ++ [n]) [rows; n] x [row; j])) (sum_over batch r).
Proof.
  intros -> Hrows Hj H.
  assert (Hoffset : forall b, inside batch b -> offset (batch ++ [n]) (b ++ [j]) =
    (offset batch b * n + j)%nat).
  { assert (Hcount : forall s, count (s ++ [n]) = (count s * n)%nat) by (induction s; cbn; nia).
    clear - Hcount. induction batch as [|m s IH]; intros [|a b]; cbn; try tauto; [lia|].
    intros [_ ->%IH]. rewrite Hcount. ring. }
  assert (Hall : forall b, inside batch b ->
    is (reshape_ (batch ++ [n]) [count batch; n] x [offset batch b; j]) (r b)).
  { intros b Hb. unfold reshape_. replace (offset [_; _] _) with (offset (batch ++ [n]) (b ++ [j])).
    - rewrite index_at_offset; [auto|now apply inside_app].
    - rewrite Hoffset by easy. cbn. ring. }
  eapply is_eq; [apply (is_sum _ _ (fun row => r (index_at batch row))); [easy|]|].
  - intros row Hrow. rewrite <- (offset_index_at batch row Hrow) at 1. now apply Hall, index_at_inside.
  - rewrite sum_by_offset. apply sum_over_ext. intros. now rewrite index_at_offset.
Qed.

Ltac by_the_member H :=
  lazymatch goal with |- is _ (_ ?b) =>
    lazymatch type of H with forall _, inside ?batch _ -> _ =>
      let Hb := fresh in assert (Hb : inside batch b) by (repeat split; assumption); same_term_as (H b Hb)
    end
  end.
Ltac sum_over_the_batch :=
  intros r Hr;
  lazymatch goal with |- is (share_at (?f ?s) ?k ?g ?x [?j]) (sum_over ?batch _) =>
    lazymatch eval cbv [share_at share_term f] in (share_at (f s) k g x) with
    | context [reshape_ _ [?rows; ?n] ?merged] =>
        refine (is_sum_of_merged_rows batch rows n j merged r _ _ _ _);
        [cbn; ring|auto using Nat.mul_pos_pos|assumption|each_element; by_the_member Hr]
    | _ => unfold_layout; cbn [sum_over]; repeat (apply is_sum; [now auto|intros ? ?]); by_the_member Hr
    end
  end.
