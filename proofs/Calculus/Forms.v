(** Going through the forms that were printed for an operation: one for each rank, or choice of axes. *)
From Halfulp Require Export Calculus.Implements Printed.Tensors.

Definition positive_extents (s : attributes) := forall k, (0 < extent s k)%nat.

Definition each_form (o : tensor_operation) (s : attributes) (f : tensor_form -> meaning) :=
  List.Forall (fun p => implements p (f p)) (tensor_forms o s).

Lemma Forall_one {A} (P : A -> Prop) a : P a -> List.Forall P [a].
Proof. now repeat constructor. Qed.

Ltac each_form prove :=
  lazymatch goal with |- each_form ?o ?s ?f =>
    let all := eval cbv [tensor_forms] in (tensor_forms o s) in
    change (List.Forall (fun p => implements p (f p)) all);
    repeat refine (List.Forall_cons _ _ _); [..|apply List.Forall_nil];
    first [solve [prove] | fail 1 "cannot show that the printed rules of" o "are its derivative"]
  end.

(** The first form, which has no batch axes. *)
Definition unbatched (o : tensor_operation) (s : attributes) : tensor_form :=
  hd (Build_tensor_form [] [] (fun x => x O) (fun _ g _ => g)) (tensor_forms o s).
Ltac unfold_unbatched :=
  match goal with |- context [unbatched ?o ?s] =>
    let p := eval cbv [unbatched tensor_forms hd] in (unbatched o s) in change (unbatched o s) with p
  end.
Ltac same_term_as_unbatched H := generalize H; unfold_unbatched; unfold_layout; exact (fun same => same).

(** [reflexivity] would take longer over these large terms than the kernel does. *)
Ltac same_layout :=
  unfold_layout; lazymatch goal with |- ?a = ?b => constr_eq a b; exact_no_check (@eq_refl number a) end.

(** Given [H], that the form without batch axes implements its meaning, shows that one with them does. *)
Ltac by_batches H :=
  lazymatch type of H with implements ?one _ =>
    let form := eval cbv [unbatched tensor_forms hd] in one in
    lazymatch goal with |- implements ?p (batched ?batch ?shared ?f) =>
      let axes := eval cbv -[extent] in batch in
      apply (implements_batches shared form p f axes H);
      [ split; [reflexivity|each_operand; reflexivity]
      | reflexivity
      | intros ?x; each_element; each_element; same_layout
      | each_operand; each_element; intros ?g ?x; cbv [Nat.leb];
        lazymatch goal with
        | |- forall _ : index, _ => each_element; same_layout
        | _ => sum_over_the_batch
        end ]
    end
  end.

(** [f] for each member of a form's batch. The operands from [first_shared] on have no batch axes. *)
Definition over_batches o s (first_shared : nat) (f : meaning) (p : tensor_form) :=
  batched (batch_axes (unbatched o s) p) (fun k => first_shared <=? k)%nat f.
Ltac each_batched_form H := each_form ltac:(unfold over_batches; by_batches H).
