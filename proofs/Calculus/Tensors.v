(** Real tensors of any shape, and what it means for a rule to be the derivative of a function of them. *)
From Halfulp Require Export Calculus.Vectors.
From Coq Require Export List.
From Coq Require Export Bool.
Export ListNotations.

Definition shape := list nat.
Definition index := list nat.
(** Its shape is given beside it. *)
Definition tensor := index -> R.

Fixpoint inside (s : shape) (i : index) : Prop :=
  match s, i with
  | [], [] => True
  | n :: s, j :: i => (j < n)%nat /\ inside s i
  | _, _ => False
  end.

(** Names the coordinates of each index that is inside a shape of known rank. *)
Ltac coordinates :=
  repeat match goal with
         | H : inside (_ :: _) ?i |- _ =>
             is_var i; let j := fresh "j" in destruct i as [|j i]; [destruct H|destruct H as [? H]]
         | H : inside [] ?i |- _ => is_var i; destruct i; [clear H|destruct H]
         end.

Fixpoint sum_over (s : shape) (f : tensor) : R :=
  match s with [] => f [] | n :: s => sum n (fun j => sum_over s (fun i => f (j :: i))) end.
Definition inner (s : shape) (a b : tensor) : R := sum_over s (fun i => a i * b i).

Lemma sum_over_ext s : forall f h, (forall i, inside s i -> f i = h i) -> sum_over s f = sum_over s h.
Proof.
  induction s; intros f h H; [now apply H|]. apply sum_ext. intros. apply IHs. intros. now apply H.
Qed.

Lemma sum_over_scale s k : forall f, sum_over s (fun i => k * f i) = k * sum_over s f.
Proof. induction s; intros f; [easy|]. cbn. rewrite <- sum_scale. apply sum_ext. auto. Qed.

Lemma sum_over_zero s : sum_over s (fun _ => 0) = 0.
Proof. induction s; cbn; [easy|]. rewrite IHs, sum_constant. ring. Qed.

Lemma sum_over_plus s : forall f h, sum_over s (fun i => f i + h i) = sum_over s f + sum_over s h.
Proof. induction s; intros f h; [easy|]. cbn. rewrite <- sum_plus. apply sum_ext. auto. Qed.

Lemma sum_over_sum s n (f : index -> vector) :
  sum_over s (fun i => sum n (f i)) = sum n (fun j => sum_over s (fun i => f i j)).
Proof. induction n; cbn; [apply sum_over_zero|]. now rewrite sum_over_plus, IHn. Qed.

Lemma sum_over_swap s t : forall f : index -> tensor,
  sum_over s (fun i => sum_over t (f i)) = sum_over t (fun j => sum_over s (fun i => f i j)).
Proof. induction t; intros f; [easy|]. cbn. rewrite sum_over_sum. apply sum_ext. auto. Qed.

Lemma sum_over_app s t : forall f,
  sum_over (s ++ t) f = sum_over s (fun i => sum_over t (fun j => f (i ++ j))).
Proof. induction s; intros f; [easy|]. apply sum_ext. intros. apply IHs. Qed.

Lemma inside_app s t j : inside t j -> forall i, inside s i -> inside (s ++ t) (i ++ j).
Proof. induction s; intros Hj [|]; cbn; intuition. Qed.

Lemma inside_split s t : forall i, inside (s ++ t) i -> exists a b, i = a ++ b /\ inside s a /\ inside t b.
Proof.
  induction s as [|n s IH]; intros i; [now exists [], i|]. destruct i as [|j i]; [easy|].
  intros [? (a & b & -> & ? & ?)%IH]. now exists (j :: a), b.
Qed.

Lemma split_at s j : forall i, inside s i -> firstn (length s) (i ++ j) = i /\ skipn (length s) (i ++ j) = j.
Proof. induction s as [|n s IH]; intros [|]; try easy. cbn. now intros [_ [-> ->]%IH]. Qed.

(** * Moving elements, and adding them back *)

Fixpoint same_index (i j : index) : bool :=
  match i, j with
  | [], [] => true
  | a :: i, b :: j => (a =? b)%nat && same_index i j
  | _, _ => false
  end.

Lemma sum_over_one s : forall i f, inside s i -> sum_over s (fun j => if same_index i j then f j else 0) =
    f i.
Proof.
  induction s as [|n s IH]; intros [|a i] f H; try easy. destruct H as [Ha Hi].
  rewrite <- (dot_basis n a (fun b => f (b :: i)) Ha). apply sum_ext. intros b _. unfold basis. cbn.
  rewrite Nat.eqb_sym. destruct (b =? a)%nat; cbn; [rewrite IH by easy|rewrite sum_over_zero]; ring.
Qed.

(** The sum of the elements of [x] that [place] sends to [j]. *)
Definition collect (part : shape) (place : index -> index) (x : tensor) : tensor :=
  fun j => sum_over part (fun i => if same_index (place i) j then x i else 0).

Lemma collect_is_adjoint part whole place c x : (forall i, inside part i -> inside whole (place i)) ->
  inner part c (fun i => x (place i)) = inner whole (collect part place c) x.
Proof.
  intros H. transitivity
    (sum_over part (fun i => sum_over whole (fun j => if same_index (place i) j then c i * x j else 0))).
  - apply sum_over_ext. intros. now rewrite sum_over_one by auto.
  - rewrite sum_over_swap. apply sum_over_ext. intros j _. unfold collect.
    rewrite Rmult_comm, <- sum_over_scale. apply sum_over_ext. intros. destruct same_index; ring.
Qed.

(** * Row-major order *)

Fixpoint count (s : shape) : nat := match s with [] => 1 | n :: s => n * count s end.
Fixpoint offset (s : shape) (i : index) : nat :=
  match s, i with _ :: s, j :: i => j * count s + offset s i | _, _ => 0 end.
Fixpoint index_at (s : shape) (p : nat) : index :=
  match s with [] => [] | _ :: s => (p / count s)%nat :: index_at s (p mod count s) end.

Lemma offset_below s : forall i, inside s i -> (offset s i < count s)%nat.
Proof. induction s as [|n s IH]; intros [|j i]; cbn; try tauto; [lia|]. intros [? ?%IH]. nia. Qed.

Lemma index_at_offset s : forall i, inside s i -> index_at s (offset s i) = i.
Proof.
  induction s as [|n s IH]; intros [|j i]; try easy. intros [_ H]. pose proof (offset_below s i H). cbn.
  rewrite <- (Nat.div_unique _ (count s) j (offset s i)), <- (Nat.mod_unique _ (count s) j (offset s i)), IH;
    easy || lia.
Qed.

Lemma index_at_inside s : forall p, (p < count s)%nat -> inside s (index_at s p).
Proof.
  induction s as [|n s IH]; cbn; intros p H; [easy|].
  split; [apply Nat.div_lt_upper_bound|apply IH, Nat.mod_upper_bound]; nia.
Qed.

Lemma offset_index_at s : forall p, (p < count s)%nat -> offset s (index_at s p) = p.
Proof.
  induction s as [|n s IH]; cbn; intros p H; [lia|].
  rewrite IH by (apply Nat.mod_upper_bound; nia). pose proof (Nat.div_mod_eq p (count s)). lia.
Qed.

Lemma sum_by_offset s : forall f, sum (count s) f = sum_over s (fun i => f (offset s i)).
Proof.
  induction s as [|n s IH]; intros f; cbn; [ring|]. induction n as [|n IHn]; [easy|].
  cbn [Nat.mul sum]. now rewrite Nat.add_comm, sum_split, IHn, IH.
Qed.

Definition view (s : shape) (x : vector) : tensor := fun i => x (offset s i).
Definition flat (s : shape) (x : tensor) : vector :=
  fun p => if (p <? count s)%nat then x (index_at s p) else 0.

Lemma dot_by_index s x y : dot (count s) x (fun p => y (index_at s p)) = inner s (view s x) y.
Proof. unfold dot. rewrite sum_by_offset. apply sum_over_ext. intros. now rewrite index_at_offset. Qed.

Lemma dot_flat s x y : dot (count s) x (flat s y) = inner s (view s x) y.
Proof. rewrite <- dot_by_index. apply sum_ext. unfold flat. now intros p ->%Nat.ltb_lt. Qed.

Lemma inner_comm s a b : inner s a b = inner s b a.
Proof. apply sum_over_ext. intros. ring. Qed.

(** * Derivatives *)

(** A function of tensors, which are given by position, and the points at which something is claimed of it. *)
Record meaning := Meaning { allowed : (nat -> tensor) -> Prop; means : (nat -> tensor) -> tensor }.
Definition everywhere := Meaning (fun _ => True).

(** From an operand's position, a cotangent and the operands, that operand's share. *)
Definition tensor_rule := nat -> tensor -> (nat -> tensor) -> tensor.

Definition operands_move (shapes : list shape) (x : R -> nat -> tensor) (d : nat -> tensor) :=
  forall k i, (k < length shapes)%nat -> inside (nth k shapes []) i -> slope (fun t => x t k i) 0 (d k i).
Definition paired (shapes : list shape) (a b : nat -> tensor) : R :=
  sum (length shapes) (fun k => inner (nth k shapes []) (a k) (b k)).

(** However the operands move, and for any cotangent [c], c . f changes at the rate shares . velocities. *)
Definition is_derivative (shapes : list shape) (s : shape) (f : meaning) (rule : tensor_rule) :=
  forall x d c, allowed f (x 0) -> operands_move shapes x d ->
    slope (fun t => inner s c (means f (x t))) 0 (paired shapes (fun k => rule k c (x 0)) d).

Lemma slope_sum_over s : forall (x : R -> tensor) d,
  (forall i, inside s i -> slope (fun t => x t i) 0 (d i)) ->
    slope (fun t => sum_over s (x t)) 0 (sum_over s d).
Proof.
  induction s; intros x d H; [now apply H|]. apply slope_sum. intros j Hj. apply IHs. intros. now apply H.
Qed.

(** The one lemma for all linear operations: a rule that is the adjoint is the derivative. *)
Lemma adjoint_is_derivative shapes s f rule :
  (forall x c d, allowed f x -> inner s c (means f d) = paired shapes (fun k => rule k c x) d) ->
  is_derivative shapes s f rule.
Proof.
  intros H x d c Hx Hd. eapply slope_ext; [intros t; symmetry; apply (H _ c (x t) Hx)|].
  apply slope_sum. intros k Hk. apply slope_sum_over. intros. now apply slope_scale, Hd.
Qed.

(** ** Leaving out the last operands *)

Definition filled_up (given : nat) (fill : nat -> R) (x : nat -> tensor) : nat -> tensor :=
  fun k => if (given <=? k)%nat then fun _ => fill k else x k.
Definition with_defaults given fill (f : meaning) :=
  Meaning (fun x => allowed f (filled_up given fill x)) (fun x => means f (filled_up given fill x)).

Lemma defaults_keep_the_derivative shapes more fill s f rule : is_derivative (shapes ++ more) s f rule ->
  is_derivative shapes s (with_defaults (length shapes) fill f)
    (fun k c x => rule k c (filled_up (length shapes) fill x)).
Proof.
  intros H x d c Hx Hd. eapply slope_eq.
  - apply (H (fun t => filled_up (length shapes) fill (x t)) (filled_up (length shapes) (fun _ => 0) d) c Hx).
    intros k i _. unfold filled_up.
    destruct (Nat.leb_spec (length shapes) k); [intros; apply slope_constant|].
    rewrite app_nth1 by easy. now apply Hd.
  - unfold paired. rewrite app_length, sum_split, (sum_ext (length more) _ (fun _ => 0)), sum_constant.
    + rewrite Rmult_0_r, Rplus_0_r. apply sum_ext. intros k Hk. unfold filled_up at 2.
      now rewrite app_nth1, leb_correct_conv.
    + intros k _. unfold filled_up at 2. rewrite leb_correct, inner_comm by lia. unfold inner.
      rewrite sum_over_scale. ring.
Qed.

(** ** Batches *)

Section Batch.
  (** The result and the operands gain the leading axes [batch], but for the operands that are [shared]. *)
  Variables (batch : shape) (shared : nat -> bool).

  Definition member (b : index) (x : tensor) : tensor := fun i => x (b ++ i).
  Definition members (b : index) (x : nat -> tensor) := fun k => if shared k then x k else member b (x k).
  Definition by_member (f : index -> tensor) : tensor :=
    fun i => f (firstn (length batch) i) (skipn (length batch) i).

  Definition batched (f : meaning) :=
    Meaning (fun x => forall b, inside batch b -> allowed f (members b x))
            (fun x => by_member (fun b => means f (members b x))).
  Definition batched_rule (rule : tensor_rule) : tensor_rule := fun k c x =>
    let share b := rule k (member b c) (members b x) in
    if shared k then fun i => sum_over batch (fun b => share b i) else by_member share.
  Definition are_batched (shapes all : list shape) :=
    length all = length shapes /\ forall k, (k < length shapes)%nat ->
      nth k all [] = if shared k then nth k shapes [] else batch ++ nth k shapes [].

  Lemma by_member_app f b i : inside batch b -> by_member f (b ++ i) = f b i.
  Proof. unfold by_member. now intros [-> ->]%(split_at batch i). Qed.

  Lemma inner_by_member s f c :
    inner (batch ++ s) c (by_member f) = sum_over batch (fun b => inner s (member b c) (f b)).
  Proof.
    unfold inner. rewrite sum_over_app. do 2 (apply sum_over_ext; intros). now rewrite by_member_app.
  Qed.

  Lemma batches_keep_the_derivative shapes all s f rule : are_batched shapes all ->
    is_derivative shapes s f rule -> is_derivative all (batch ++ s) (batched f) (batched_rule rule).
  Proof.
    intros [Hlength Hall] H x d c Hx Hd.
    eapply slope_ext; [intros t; symmetry; apply inner_by_member|]. eapply slope_eq.
    - apply slope_sum_over. intros b Hb. apply (H (fun t => members b (x t)) (members b d) _ (Hx b Hb)).
      intros k i Hk Hi. specialize (Hall k Hk). unfold members.
      destruct (shared k); apply Hd; rewrite ?Hlength, ?Hall; auto using inside_app.
    - unfold paired. rewrite sum_over_sum, Hlength. apply sum_ext. intros k Hk. rewrite Hall by easy.
      unfold batched_rule, members at 2. cbn zeta. destruct (shared k).
      + unfold inner. rewrite sum_over_swap. apply sum_over_ext. intros.
        rewrite Rmult_comm, <- sum_over_scale. apply sum_over_ext. intros. ring.
      + rewrite inner_comm, inner_by_member. apply sum_over_ext. intros. apply inner_comm.
  Qed.
End Batch.
