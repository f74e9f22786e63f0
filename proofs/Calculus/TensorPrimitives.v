(** What the primitives that combine or move elements mean: the vocabulary of the tensor terms that the C++
    prints. An integer is the real number of its value. *)
From Halfulp Require Export Calculus.Primitives Calculus.Tensors.

Definition term := index -> number.

(** * Reductions and products *)

Fixpoint greatest (last : nat) (x : vector) : R :=
  match last with O => x O | S j => Rmax (greatest j x) (x last) end.
Definition reduction (f : vector -> R) (n : nat) (x : nat -> number) :=
  Number (f (fun j => val (x j))) ((0 < n)%nat /\ forall j, (j < n)%nat -> defined (x j)).
Definition sum_ n := reduction (sum n) n.
Definition mean_ n := reduction (mean n) n.
Definition max_ n := reduction (greatest (pred n)) n.

(** [axes] holds the extent of each axis that is reduced. With [keep] the result has it too, with extent 1. *)
Fixpoint reduce_ {A} (f : nat -> (nat -> A) -> A) (axes : list (option nat)) (keep : bool) (x : index -> A)
    (i : index) : A :=
  match axes with
  | [] => x []
  | None :: rest => reduce_ f rest keep (fun r => x (hd O i :: r)) (tl i)
  | Some n :: rest => f n (fun j => reduce_ f rest keep (fun r => x (j :: r)) (if keep then tl i else i))
  end.

(** With [leading] axes before the matrices, and an inner extent [n]. *)
Fixpoint matmul_ (leading n : nat) (a b : term) (i : index) : number :=
  match leading with
  | O => sum_ n (fun j => mul_ (a [hd O i; j]) (b [j; hd O (tl i)]))
  | S rest => matmul_ rest n (fun r => a (hd O i :: r)) (fun r => b (hd O i :: r)) (tl i)
  end.

(** * Layout *)

Fixpoint replaced (axis j : nat) (i : index) : index :=
  match axis with O => j :: tl i | S rest => hd O i :: replaced rest j (tl i) end.

(** [units] says which axes have extent 1. *)
Fixpoint without_units (units : list bool) (i : index) : index :=
  match units with
  | [] => []
  | unit :: rest => if unit then without_units rest (tl i) else hd O i :: without_units rest (tl i)
  end.
Fixpoint with_units (units : list bool) (i : index) : index :=
  match units with
  | [] => []
  | unit :: rest => if unit then O :: with_units rest i else hd O i :: with_units rest (tl i)
  end.

Definition reshape_ (from to : shape) (x : term) : term := fun i => x (index_at from (offset to i)).
(** A reshape that only adds and removes axes of extent 1. *)
Definition move_unit_axes_ {A} (from to : list bool) (x : index -> A) (i : index) : A :=
  x (with_units from (without_units to i)).
Definition broadcast_ {A} (added : nat) (units : list bool) (x : index -> A) (i : index) : A :=
  x (with_units units (without_units units (skipn added i))).

(** Axis k of the result is axis [order k] of [x]. *)
Definition permute_ (order : list nat) (x : term) : term :=
  fun i => x (fold_right (fun k => replaced (nth k order O) (nth k i O)) order (seq 0 (length order))).

(** [a] has extent [n] along the axis. More parts are joined from the last. *)
Definition concat_ (axis n : nat) (a b : term) : term :=
  fun i => if (nth axis i O <? n)%nat then a i else b (replaced axis (nth axis i O - n) i).

Fixpoint strided (start step : list Z) (i : index) : index :=
  match start, step with
  | a :: start, b :: step => Z.to_nat (a + Z.of_nat (hd O i) * b) :: strided start step (tl i)
  | _, _ => []
  end.
Fixpoint fits (start step : list Z) (part whole : shape) : Prop :=
  match start, step, part, whole with
  | [], [], [], [] => True
  | a :: start, b :: step, m :: part, n :: whole =>
      (b <> 0 /\ 0 <= a < Z.of_nat n /\ 0 <= a + (Z.of_nat m - 1) * b < Z.of_nat n)%Z /\
      fits start step part whole
  | _, _, _, _ => False
  end.

Definition provided (condition : Prop) (x : number) := Number (val x) (condition /\ defined x).
Definition collect_ (part : shape) (place : index -> index) (x : term) : term :=
  fun j => Number (collect part place (fun i => val (x i)) j) (forall i, inside part i -> defined (x i)).

Definition slice_ start step part whole (x : term) : term :=
  fun i => provided (fits start step part whole) (x (strided start step i)).
(** No step is 0, so at most one element lands on each place. The others hold [fill]. *)
Definition pad_ start step part whole (x : term) (fill : number) : term :=
  fun j => provided (fits start step part whole)
             (add_ fill (collect_ part (strided start step) (fun i => sub_ (x i) fill) j)).

(** * Indexing *)

(** The index [i] with [label] along the axis. A negative label counts from the end. *)
Definition labelled (axis : nat) (whole : shape) (label : Z) (i : index) : index :=
  replaced axis (Z.to_nat (if (label <? 0)%Z then label + Z.of_nat (nth axis whole O) else label)) i.
Definition in_range (axis : nat) (whole : shape) (label : Z) (i : index) :=
  (- Z.of_nat (nth axis whole O) <= label)%Z /\ inside whole (labelled axis whole label i).
Definition points_inside axis whole (label : number) (i : index) :=
  is label (IZR (Zfloor (val label))) /\ in_range axis whole (Zfloor (val label)) i.

Definition gather_ axis whole (x labels : term) : term :=
  fun i => provided (points_inside axis whole (labels i) i)
    (x (labelled axis whole (Zfloor (val (labels i))) i)).
Definition scatter_sum_ axis whole part (base labels updates : term) : term :=
  fun j => provided (forall i, inside part i -> points_inside axis whole (labels i) i)
             (add_ (base j) (collect_ part (fun i =>
               labelled axis whole (Zfloor (val (labels i))) i) updates j)).

Definition iota_ : term := fun i => exactly (INR (hd O i)).

(** * Masked scores *)

(** The few primitives that attention applies to a number that may be minus infinity. *)
Module Extended.
  (** If it is [hidden], it is minus infinity, and the value of [shown] means nothing. *)
  Record t := Make { hidden : bool; shown : number }.
  Definition lift := Make false.
  Definition minus_infinity := Make true (exactly 0).

  Definition where_ (p : test) (a b : t) :=
    Make (if holds p then hidden a else hidden b) (where_ p (shown a) (shown b)).
  Definition minimum_ (a b : t) := Make (hidden a || hidden b) (minimum_ (shown a) (shown b)).
  Definition maximum_ (a b : t) :=
    Make (hidden a && hidden b)
         (total2 (fun r s => if hidden a then s else if hidden b then r else Rmax r s) (shown a) (shown b)).
  Fixpoint max_ (n : nat) (x : nat -> t) :=
    match n with O => minus_infinity | S j => maximum_ (max_ j x) (x j) end.
  Definition sub_ (a b : t) := Make (hidden a) (provided (hidden b = false) (sub_ (shown a) (shown b))).
  Definition exp_ (a : t) := total (fun r => if hidden a then 0 else exp r) (shown a).
  Definition equal_ (a b : t) :=
    let p := equal_ (shown a) (shown b) in
    Test (if hidden a || hidden b then hidden a && hidden b else holds p) (decided p).
  Definition greater_ (a b : t) :=
    let p := greater_ (shown a) (shown b) in
    Test (if hidden a then false else hidden b || holds p) (decided p).
End Extended.

(** * Printed operations *)

(** All that an operation may depend on besides its real operands. Indices and masks count among them. *)
Record attributes := {
  extent : nat -> nat;
  any_shape : nat -> shape;
  any_integers : nat -> list Z;
  axis : nat;
  any_real : R;
  labels : index -> Z;
  ignored : Z;
  mask : index -> bool;
}.
Definition labels_ (s : attributes) : term := fun i => exactly (IZR (labels s i)).
Definition mask_ (s : attributes) (i : index) : test := known (mask s i).

(** The result, and from a position and a cotangent that operand's share. *)
Record tensor_form := {
  operand_shapes : list shape;
  result_shape : shape;
  result_term : (nat -> term) -> term;
  share_term : nat -> term -> (nat -> term) -> term;
}.
